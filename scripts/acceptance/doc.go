// Package acceptance tests what leaves the repository: a release and its installs, the
// archives, another module prefix and the secret scan. `make acceptance` runs it on a
// scratch copy of the checkout.
package acceptance
