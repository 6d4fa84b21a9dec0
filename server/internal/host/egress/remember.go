package egress

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net/netip"
)

// remembered is part of a virtual machine's snapshot, and has that format's version.
type remembered struct {
	Current      map[netip.Addr][]string `json:"current,omitempty"`
	Previous     map[netip.Addr][]string `json:"previous,omitempty"`
	StandIns     map[string]netip.Addr   `json:"stand_ins,omitempty"`
	Issued       int                     `json:"issued,omitempty"`
	Authority    []byte                  `json:"authority,omitempty"`
	AuthorityKey []byte                  `json:"authority_key,omitempty"`
}

// Remember implements machine.Egress. No secret's value is in what it returns.
func (p *Proxy) Remember() (encoded []byte, err error) {
	p.book.mu.Lock()
	defer p.book.mu.Unlock()
	r := remembered{Current: p.book.current, Previous: p.book.previous, StandIns: p.book.standIns, Issued: p.book.issued}
	if p.secrets != nil {
		r.Authority = p.secrets.authority.certificate.Raw
		if r.AuthorityKey, err = x509.MarshalECPrivateKey(p.secrets.authority.key); err != nil {
			return nil, err
		}
	}
	return json.Marshal(r)
}

// Recall implements machine.Egress.
func (p *Proxy) Recall(encoded []byte) error {
	var r remembered
	if err := json.Unmarshal(encoded, &r); err != nil {
		return err
	}
	p.book.mu.Lock()
	defer p.book.mu.Unlock()
	p.book.current, p.book.previous, p.book.standIns, p.book.issued = r.Current, r.Previous, r.StandIns, r.Issued
	p.book.standInNames = map[netip.Addr]string{}
	for name, addr := range r.StandIns {
		p.book.standInNames[addr] = name
	}
	if p.secrets == nil || r.Authority == nil {
		return nil
	}
	certificate, certificateErr := x509.ParseCertificate(r.Authority)
	key, keyErr := x509.ParseECPrivateKey(r.AuthorityKey)
	if err := errors.Join(certificateErr, keyErr); err != nil {
		return err
	}
	a := p.secrets.authority
	a.certificate, a.key, a.pem = certificate, key, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.Authority})
	return nil
}
