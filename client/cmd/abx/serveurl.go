package main

import (
	"crypto/x509"
	"net"
	"slices"
	"strconv"
	"strings"
)

// publicURL is where clients reach a service that listens on address. With TLS its host is a
// name that the certificate is good for, since no client accepts another.
func publicURL(address *net.TCPAddr, listenFlag, domain string, certificate *x509.Certificate) string {
	if certificate == nil {
		return "http://" + address.String()
	}
	typed, _, _ := net.SplitHostPort(listenFlag)
	var hosts []string
	if domain != "" {
		hosts = append(hosts, "api."+domain, domain)
	}
	if !address.IP.IsUnspecified() {
		hosts = append(hosts, typed, address.IP.String())
	}
	if address.IP.IsLoopback() {
		hosts = append(hosts, "localhost")
	}
	for _, name := range certificate.DNSNames {
		hosts = append(hosts, strings.Replace(name, "*", "api", 1))
	}
	for _, ip := range certificate.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	host := address.IP.String()
	if i := slices.IndexFunc(hosts, func(host string) bool { return certificate.VerifyHostname(host) == nil }); i >= 0 {
		host = hosts[i]
	}
	return "https://" + strings.TrimSuffix(net.JoinHostPort(host, strconv.Itoa(address.Port)), ":443")
}
