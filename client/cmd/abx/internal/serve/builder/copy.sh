#!/bin/sh
# Unpacks the archive on standard input, and puts one of its entries in place as Docker's COPY does.
set -eu
tar_flags=$1 source=$2 target=$3 owner=$4 mode=$5

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -m 755 "$scratch/files"
tar "$tar_flags" - -C "$scratch/files"
from=$scratch/files
[ "$source" = . ] || from=$from/$source
if [ ! -e "$from" ] && [ ! -L "$from" ]; then
	echo "$source is not among the uploaded files" >&2
	exit 1
fi

case $owner in
*:*) ;;
*) owner=$owner:$(id -g "$owner" 2>/dev/null || echo "$owner") ;;
esac
chown -hR "$owner" "$from"
[ -z "$mode" ] || [ -L "$from" ] || chmod -R "$mode" "$from"

is_directory() { [ -d "$1" ] && [ ! -L "$1" ]; }

# A directory that exists keeps its owner and its mode, and one behind a link is entered.
place() {
	if is_directory "$1" && [ -d "$2" ]; then
		for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
			if [ -e "$entry" ] || [ -L "$entry" ]; then place "$entry" "$2/${entry##*/}"; fi
		done
	else
		rm -f -- "$2"
		mv -- "$1" "$2"
	fi
}

if ! is_directory "$from" && { [ -d "$target" ] || [ "$target" != "${target%/}" ]; }; then
	target=${target%/}/${from##*/}
fi
[ "$target" = / ] || target=${target%/}
mkdir -p -- "$(dirname -- "$target")"
place "$from" "$target"
