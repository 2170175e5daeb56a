// SPDX-License-Identifier: GPL-2.0

//! Messages, byte by byte.

use super::*;
use zerocopy::IntoBytes;
use AuthError::*;

const PLAIN: Transaction = Transaction {
    id: 0x1234,
    purpose: Purpose::Authenticate,
};
const CONCAT: Transaction = Transaction {
    purpose: Purpose::GenerateKey,
    ..PLAIN
};

fn challenge(hash: Hash, group: Group, public: &[u8]) -> Vec<u8> {
    let mut message = vec![1, 1, 0, 0, 0x34, 0x12, hash.size(), 0];
    message.extend([hash as u8, group as u8]);
    message.extend((public.len() as u16).to_le_bytes());
    message.extend([4, 3, 2, 1]);
    message.extend(vec![0xcc; hash.size().into()]);
    message.extend(public);
    message
}

fn success(size: u8, valid: u8) -> Vec<u8> {
    let mut message = vec![1, 3, 0, 0, 0x34, 0x12, size, 0, valid, 0, 0, 0, 0, 0, 0, 0];
    message.extend(vec![0xaa; size.into()]);
    message
}

#[test]
fn commands_name_the_protocol_and_the_length() {
    let (send, receive) = (send_command(72), receive_command());
    assert_eq!(send.as_bytes()[40..48], [0, 1, 1, 0xe9, 72, 0, 0, 0]);
    assert_eq!(receive.as_bytes()[40..48], [0, 1, 1, 0xe9, 0, 16, 0, 0]);
    assert_eq!(send.fabrics_type(), Some(5));
    assert_eq!(receive.fabrics_type(), Some(6));
}

#[test]
fn offers_depend_on_the_purpose() {
    let plain = PLAIN.negotiate();
    let start = [0, 0, 0, 0, 0x34, 0x12, 0, 1, 1, 0, 3, 6, 1, 2, 3, 0];
    assert_eq!(plain.as_bytes()[..16], start);
    assert_eq!(plain.as_bytes()[42..49], [1, 2, 3, 4, 5, 0, 0]);

    let concat = CONCAT.negotiate();
    assert_eq!(concat.as_bytes()[6..15], [2, 1, 1, 0, 2, 5, 1, 2, 0]);
    assert_eq!(concat.as_bytes()[42..48], [1, 2, 3, 4, 5, 0]);
}

#[test]
fn every_offer_can_be_chosen() {
    for &hash in PLAIN.purpose.hashes() {
        for &group in PLAIN.purpose.groups() {
            let public = vec![0x55; group.size().into()];
            let mut message = challenge(hash, group, &public);
            let length = message.len();
            message.resize(RECEIVE_SIZE as usize, 0);
            let expected = Challenge {
                hash,
                group,
                sequence: 0x0102_0304,
                value: &[0xcc; 64][..hash.size().into()],
                public: &public,
            };
            assert_eq!(PLAIN.challenge(&message), Ok(expected));
            for short in 0..length {
                assert_eq!(PLAIN.challenge(&message[..short]), Err(Truncated));
            }
        }
    }
}

#[test]
fn a_key_is_never_generated_from_less_than_was_offered() {
    let no_group = challenge(Hash::Sha256, Group::Null, &[]);
    let long_hash = challenge(Hash::Sha512, Group::Ffdhe2048, &[0x55; 256]);
    for purpose in [Purpose::PrepareKey, Purpose::GenerateKey] {
        let transaction = Transaction { purpose, ..PLAIN };
        assert_eq!(transaction.challenge(&no_group), Err(GroupNotOffered(0)));
        assert_eq!(transaction.challenge(&long_hash), Err(HashNotOffered(3)));
    }
}

#[test]
fn wrong_fields_are_named() {
    for (offset, byte, error, is_rejection) in [
        (0, 2, UnexpectedMessage([2, 1]), true),
        (1, 3, UnexpectedMessage([1, 3]), true),
        (5, 0, OtherTransaction, true),
        (6, 48, ChallengeSize(48), false),
        (8, 0, HashNotOffered(0), false),
        (9, 6, GroupNotOffered(6), false),
        (9, 0, UnsafePublicValue, false),
        (11, 0xff, Truncated, false),
    ] {
        let mut message = challenge(Hash::Sha256, Group::Ffdhe2048, &[0x55; 256]);
        message[offset] = byte;
        assert_eq!(PLAIN.challenge(&message), Err(error));
        assert_eq!(error.is_rejection(), is_rejection, "{error}");
    }
}

#[test]
fn values_that_give_the_key_away_are_refused() {
    let error = |public: &[u8]| {
        let message = challenge(Hash::Sha256, Group::Ffdhe2048, public);
        PLAIN.challenge(&message).err()
    };
    let small = |last| [&[0; 255][..], &[last]].concat();
    let near_prime = [&[0xff; 8][..], &[0xad; 248]].concat();
    for public in [&[][..], &[1], &small(0), &small(1), &near_prime, &[5; 260]] {
        assert_eq!(error(public), Some(UnsafePublicValue));
    }
    assert_eq!(error(&small(2)), None);
    assert_eq!(error(&near_prime[..252]), None);
}

#[test]
fn the_reply_says_what_is_demanded() {
    let message = challenge(Hash::Sha384, Group::Ffdhe3072, &[0x55; 380]);
    let challenge = PLAIN.challenge(&message).unwrap();
    for (demand, valid, sequence) in [
        (Demand::None, 0, 0),
        (Demand::KeyOnly, 1, 0),
        (Demand::Proof(9), 1, 9),
    ] {
        let reply = PLAIN.reply(&challenge, demand);
        assert_eq!(reply.as_bytes()[..8], [1, 2, 0, 0, 0x34, 0x12, 48, 0]);
        assert_eq!(
            reply.as_bytes()[8..],
            [valid, 0, 0x80, 1, sequence, 0, 0, 0]
        );
    }
}

#[test]
fn a_proof_that_was_demanded_cannot_be_left_out() {
    let verdict = |message: &[u8], demand| {
        let verdict = PLAIN.verdict(message, Hash::Sha256, demand);
        verdict.map(|response| response.map(<[u8]>::to_vec))
    };
    let proof = Demand::Proof(1);
    assert_eq!(verdict(&success(32, 1), proof), Ok(Some(vec![0xaa; 32])));
    assert_eq!(verdict(&success(32, 0), proof), Err(NoProof));
    assert_eq!(verdict(&success(32, 2), proof), Err(NoProof));
    assert_eq!(verdict(&success(0, 1), proof), Err(ResponseSize(0)));
    assert_eq!(verdict(&success(32, 1)[..47], proof), Err(Truncated));
    assert_eq!(verdict(&success(32, 0)[..16], Demand::None), Ok(None));
}

#[test]
fn either_side_can_give_up() {
    let refusal = [0, 0xf1, 0, 0, 0x34, 0x12, 1, 5];
    let error = Refused(Explanation::GROUP_UNUSABLE);
    assert_eq!(PLAIN.challenge(&refusal), Err(error));
    let verdict = PLAIN.verdict(&refusal, Hash::Sha256, Demand::None);
    assert_eq!(verdict, Err(error));
    assert!(error.is_rejection() && error.explanation().is_none());

    let failure = PLAIN.failure(WrongProof.explanation().unwrap());
    assert_eq!(failure.as_bytes(), [0, 0xf0, 0, 0, 0x34, 0x12, 1, 1]);
    assert_eq!(PLAIN.success().as_bytes()[..7], [1, 4, 0, 0, 0x34, 0x12, 0]);
}

#[test]
fn the_two_responses_cover_different_bytes() {
    let (host, subsystem) = (Nqn::new(b"h").unwrap(), Nqn::new(b"s").unwrap());
    let context = |transaction: Transaction, role| {
        let context = transaction.context(role, 0x0403_0201, &host, &subsystem);
        (*context.prover(), context.parts().concat())
    };
    let of_host = b"\x01\x02\x03\x04\x34\x12\x00HostHosth\0s";
    assert_eq!(context(PLAIN, Role::Host), (host, of_host.to_vec()));
    let of_controller = b"\x01\x02\x03\x04\x34\x12\x02Controllers\0h";
    assert_eq!(
        context(CONCAT, Role::Controller),
        (subsystem, of_controller.to_vec())
    );
}
