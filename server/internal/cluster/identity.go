package cluster

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"math/big"
)

// An identity is a key pair that lasts as long as the process. Its public half
// is published through the Kafka group, so whoever Kafka lets into the group is
// a node, and nobody else. They could write to the logs anyway.
type identity struct {
	key         string
	certificate tls.Certificate
}

func newIdentity() (*identity, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	blank := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der, err := x509.CreateCertificate(rand.Reader, blank, blank, public, private)
	return &identity{hex.EncodeToString(public), tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}}, err
}

// tlsConfig serves either end of a connection whose other end must hold a trusted key.
func (id *identity) tlsConfig(trusted func(key string) bool) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{id.certificate}, MinVersion: tls.VersionTLS13,
		ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		InsecureSkipVerify: true, //nolint:gosec // The key is checked below, in place of a name and a chain.
		VerifyConnection: func(state tls.ConnectionState) error {
			if key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); ok && trusted(hex.EncodeToString(key)) {
				return nil
			}
			return errors.New("the other end is not a member of the cluster")
		},
	}
}
