#!/bin/sh
# Prints its argument as a slug for a URL.
printf '%s\n' "$1" | tr -cs 'A-Za-z0-9\n' '-'
