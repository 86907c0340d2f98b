package kafkaconn

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/config"
)

func ping(t *testing.T, k config.KafkaConnection) error {
	t.Helper()
	options, err := Options(t.Context(), k)
	if err != nil {
		t.Fatal(err)
	}
	client, err := kgo.NewClient(append(options, kgo.RequestRetries(0))...)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	return client.Ping(t.Context())
}

func TestEachPasswordMechanismLogsInOverTLS(t *testing.T) {
	lender := httptest.NewTLSServer(nil) // of a certificate for 127.0.0.1
	lender.Close()
	lender.TLS.NextProtos = nil
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{config.SASLPlain, config.SASLScram256, config.SASLScram512} {
		t.Run(name, func(t *testing.T) {
			broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.TLS(lender.TLS), kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(name), "loader", "right"))
			if err != nil {
				t.Fatal(err)
			}
			defer broker.Close()
			k := config.KafkaConnection{Brokers: broker.ListenAddrs(), CAFile: caFile, SASL: &config.KafkaSASL{Mechanism: name, User: "loader", Password: "right"}}
			if err := ping(t, k); err != nil {
				t.Errorf("the right password: %v", err)
			}
			if k.SASL.Password = "wrong"; ping(t, k) == nil {
				t.Error("a wrong password was taken")
			}
		})
	}
}

func TestMSKIAMSignsWithTheEnvironmentsKeyAndLeavesTheMetadataServiceAlone(t *testing.T) {
	var asked atomic.Bool
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Store(true)
		w.WriteHeader(http.StatusForbidden)
	}))
	defer metadata.Close()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.URL)
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "none"))
	greet := func(instanceRole bool) (string, error) {
		login, err := mskIAM(t.Context(), instanceRole)
		if err != nil {
			t.Fatal(err)
		}
		_, greeting, err := login.Authenticate(t.Context(), "b-1.c.kafka.eu-west-1.amazonaws.com:9098") // Signed, not dialled.
		return string(greeting), err
	}
	if _, err := greet(false); err == nil || !strings.Contains(err.Error(), "instance_role") || asked.Load() {
		t.Errorf("with no credentials: %v; metadata asked: %v", err, asked.Load())
	}
	if _, _ = greet(true); !asked.Load() {
		t.Error("instance_role did not ask the metadata service")
	}
	t.Setenv("AWS_ACCESS_KEY_ID", "EXAMPLEKEY")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "example")
	if greeting, err := greet(false); err != nil || !strings.Contains(greeting, "EXAMPLEKEY/") || !strings.Contains(greeting, "/eu-west-1/kafka-cluster/") {
		t.Errorf("greeting %s, %v", greeting, err)
	}
}
