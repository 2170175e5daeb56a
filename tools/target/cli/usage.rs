// SPDX-License-Identifier: GPL-2.0

//! The text of `--help`.

pub(crate) const USAGE: &str = "\
Usage: nvmeof-target [OPTION]... {--memory SIZE | --file PATH}...

Serves memory and files as NVMe over Fabrics namespaces, until it is killed.
A SIZE is bytes, or a number with K, M, G or T (powers of 1024).

What to serve:
  -m, --memory [COUNTx]SIZE  add a namespace in sparse memory, or COUNT of them
  -f, --file PATH            add a namespace on a file or block device
      --key-value SIZE       add a Key Value namespace in memory
  -s, --size SIZE            create files that are missing, with this size
  -b, --block-size SIZE      logical block size of every namespace [512]
      --read-only            write-protect every namespace
      --fdp N[,SIZE]         give every namespace N handles for Flexible Data
                             Placement, with reclaim units of SIZE [64M]
  -n, --nqn NQN              name the subsystem [nqn.2026-01.org.nvmeof:target];
                             again, start another for the namespaces that follow
      --allow-host NQN       admit only the hosts so named [all]

Where:
  -l, --listen ADDRESS       add a port: IP, IP:PORT, [IPv6]:PORT or PORT, where
                             port 0 picks a free one; rdma://ADDRESS serves
                             RDMA in place of TCP [127.0.0.1:4420]
      --advertise IP         list the ports under this address in the discovery
                             log, for hosts behind NAT [their own]

Discovery, which every port serves:
      --discovery-listen ADDRESS
                             add a port that serves nothing else; with TCP the
                             port number is 8009 unless given
      --discovery-nqn NQN    give the discovery subsystem a unique name
      --referral ADDRESS     list another discovery service
      --control              take commands from standard input, one on a line,
                             and tell hosts that the log has changed:
                               add NQN {--memory [COUNTx]SIZE | --file PATH}
                               remove NQN
                               listen ADDRESS
                               refer ADDRESS, unrefer ADDRESS

Controllers:
      --model TEXT, --serial TEXT
      --mdts N               largest transfer, 4 KiB << N; 0 for no limit [8]
      --queue-size N         most entries in an I/O queue [1024]
      --io-queues N          most I/O queues [64]
      --tbkas                let any command restart the keep-alive timer
      --no-write-cache       flush after every write
      --no-ana               do not report asymmetric namespace access
      --ccr                  offer Cross-Controller Reset
      --immediate-abort      let Abort stop a command that is delayed
      --clustered            let no port know the controllers of another

Ports:
      --in-capsule SIZE      data that an I/O command may carry [16K]
      --max-h2c-data SIZE    TCP: most data in a PDU from the host [128K]
      --max-r2t SIZE         TCP: most data that one R2T asks for [all]
      --max-c2h-data SIZE    TCP: most data in a PDU to the host [all]
      --tls-key KEY          TCP: require TLS, and accept this key from
                             'nvme gen-tls-key'; may be repeated
      --tls-keyfile PATH     the same with the key in a file, or with the list
                             that 'nvme tls-key --export' writes
      --tls-optional         admit hosts without TLS too
      --no-invalidate        RDMA: leave it to the host to invalidate its keys
      --delay TIME           delay each I/O command, such as by 500us or 2ms
      --trickle TIME         pause for this time after each reply on an I/O queue
      --gather N[,K]         hold each I/O queue's replies until N are ready,
                             then send them K at a time [K = N]
      --gather-timeout TIME  send an incomplete batch after this time [never]

  -v, --verbose              log connects and disconnects to standard error
  -h, --help                 show this text
  -V, --version              show the version
";
