# SPDX-License-Identifier: GPL-2.0
# Prints each option in Kconfig as one word: NAME:TYPE:DEFAULT:NEED,NEED...

function finish() {
	if (name != "")
		print name ":" type ":" value ":" needs
}

$1 == "config"			{ finish(); name = "CONFIG_" $2; value = "n"; needs = "" }
/^\t(bool|tristate)/		{ type = $1 }
/^\tdefault /			{ value = $2 }
/^\tdepends on /		{ needs = needs $3 "," }
END				{ finish() }
