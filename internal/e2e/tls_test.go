package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"testing"
	"time"
)

// certificate is self-signed, so it is its own authority.
type certificate struct{ cert, key string }

func newCertificate(t *testing.T, name string) certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	write := func(kind string, der []byte) string {
		return WriteFile(t, name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return certificate{
		write("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))),
		write("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
	}
}

// reaches reports whether a new connection that trusts server, and shows own, is served.
func (g *Gateway) reaches(server certificate, own ...certificate) bool {
	settings := &tls.Config{RootCAs: x509.NewCertPool()}
	settings.RootCAs.AppendCertsFromPEM(must(os.ReadFile(server.cert)))
	for _, c := range own {
		settings.Certificates = append(settings.Certificates, must(tls.LoadX509KeyPair(c.cert, c.key)))
	}
	response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: settings, DisableKeepAlives: true}}).Get(g.URL + "/healthz")
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func TestCertificatesAreRenewedWhileTheGatewayRuns(t *testing.T) {
	t.Parallel()
	first, second := newCertificate(t, "first"), newCertificate(t, "second")
	device, stranger := newCertificate(t, "device"), newCertificate(t, "stranger")
	copyOf := func(path string) string { return WriteFile(t, "live.pem", string(must(os.ReadFile(path)))) }
	replace := func(live, with string) { succeed(t, os.Rename(copyOf(with), live)) }
	live, clients := certificate{copyOf(first.cert), copyOf(first.key)}, copyOf(device.cert)
	g := StartDev(t, withKeys+fmt.Sprintf("tls: {cert_file: %q, key_file: %q, client_ca_file: %q}", live.cert, live.key, clients))
	equal(t, "a known client, none, and a stranger", []bool{g.reaches(first, device), g.reaches(first), g.reaches(first, stranger)}, []bool{true, false, false})

	send := func(secret string) Outcome { // Over gRPC.
		return RunProgram(t, t.TempDir(), `{"id":1}`, "env", "SLUICE_TOKEN="+secret, Binary(t), "send", "t", "-", "--wait",
			"--url", g.URL, "--ca-file", first.cert, "--cert-file", device.cert, "--key-file", device.key)
	}
	equal(t, "with a certificate alone", send("").Code, 1)
	equal(t, "with a key too", send(createKey(t, g, "k --stream t")).Code, 0)
	equal(t, "rows", g.Value("SELECT COUNT(*) FROM t"), "1")

	for remedy, flags := range map[string][]string{
		"with --ca-file":               {"--url", g.URL},
		"--cert-file":                  {"--url", g.URL, "--ca-file", first.cert},
		"begin the URL with https://.": {"--url", "http://" + g.Addr},
	} {
		contains(t, Run(t, append([]string{"status"}, flags...)...).Stderr, remedy)
	}

	replace(live.cert, second.cert)
	g.Await("the old ones stay in force")
	equal(t, "halfway through a renewal", g.reaches(first, device), true)
	replace(live.key, second.key)
	replace(clients, stranger.cert)
	Eventually(t, "the new files serve", func() bool { return g.reaches(second, stranger) })
	equal(t, "the old client", g.reaches(second, device), false)
}
