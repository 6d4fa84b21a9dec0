// Package storetest gives tests real databases for package store. It works on Linux.
package storetest
