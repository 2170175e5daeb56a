# SPDX-License-Identifier: GPL-2.0
# Prints each option in Kconfig as one word: NAME:TYPE:DEFAULT:NEED,NEED...
# DEFAULT is y, n, or the kernel's options that must all be on, with commas between them.

function finish() {
	if (name != "")
		print name ":" type ":" value ":" needs
}

$1 == "config"			{ finish(); name = "CONFIG_" $2; value = "n"; needs = "" }
/^\t(bool|tristate)/		{ type = $1 }
/^\tdefault /			{ value = $2; for (i = 4; i <= NF; i += 2) value = value "," $i }
/^\tdepends on /		{ needs = needs $3 "," }
END				{ finish() }
