#!/bin/sh
# Adds an account with a home, unless it exists. It prints a word if it has added one.
set -eu
name=$1
if id -u -- "$name" >/dev/null 2>&1; then exit 0; fi
shell=$(command -v bash || echo /bin/sh)

if command -v useradd >/dev/null; then
	useradd --create-home --shell "$shell" -- "$name"
else
	mkdir -p /etc "/home/$name"
	: >>/etc/passwd
	: >>/etc/group
	taken=$(cat /etc/passwd /etc/group)
	number=1000
	while [ "$taken" != "${taken#*":$number:"}" ]; do number=$((number + 1)); done
	echo "$name:x:$number:$number::/home/$name:$shell" >>/etc/passwd
	echo "$name:x:$number:" >>/etc/group
	chown "$number:$number" "/home/$name"
fi
echo added
