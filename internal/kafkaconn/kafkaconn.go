// Package kafkaconn turns a Kafka connection's settings into client options.
//
// It reads the files that the settings name and opens no connection. It never
// lets the AWS SDK ask the EC2 metadata service unless the settings say so.
package kafkaconn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/sluice/sluice/internal/config"
)

// Options returns the options that reach the cluster. They may be shared by
// many clients. An error starts with the key at fault.
func Options(ctx context.Context, k config.KafkaConnection) ([]kgo.Opt, error) {
	options := []kgo.Opt{kgo.SeedBrokers(k.Brokers...), kgo.ClientID("sluice"), kgo.DisableClientMetrics()}
	if k.UsesTLS() {
		settings, err := TLS(k)
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(settings))
	}
	if k.SASL != nil {
		login, err := mechanism(ctx, k.SASL)
		if err != nil {
			return nil, fmt.Errorf("sasl: %w", err)
		}
		options = append(options, kgo.SASL(login))
	}
	return options[:len(options):len(options)], nil // Appending must copy.
}

// TLS returns the TLS settings that the files of k give.
func TLS(k config.KafkaConnection) (*tls.Config, error) {
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if k.CAFile != "" {
		text, err := os.ReadFile(k.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("ca_file: %s holds no PEM certificate; export one from a Java trust store with `keytool -exportcert -rfc`", k.CAFile)
		}
	}
	if k.CertFile != "" {
		// Read at each handshake, so that a renewed certificate needs no restart.
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(k.CertFile, k.KeyFile)
			return &pair, err
		}
		if _, err := settings.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("cert_file and key_file: %w", err)
		}
	}
	return settings, nil
}

func mechanism(ctx context.Context, s *config.KafkaSASL) (sasl.Mechanism, error) {
	switch s.Mechanism {
	case config.SASLPlain:
		return plain.Auth{User: s.User, Pass: string(s.Password)}.AsMechanism(), nil
	case config.SASLScram256:
		return scram.Auth{User: s.User, Pass: string(s.Password)}.AsSha256Mechanism(), nil
	case config.SASLScram512:
		return scram.Auth{User: s.User, Pass: string(s.Password)}.AsSha512Mechanism(), nil
	case config.SASLMSKIAM:
		return mskIAM(ctx, s.InstanceRole)
	}
	return nil, fmt.Errorf("unknown mechanism %q", s.Mechanism)
}

func mskIAM(ctx context.Context, instanceRole bool) (sasl.Mechanism, error) {
	metadata := imds.ClientDisabled
	if instanceRole {
		metadata = imds.ClientDefaultEnableState
	}
	chain, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithEC2IMDSClientEnableState(metadata))
	if err != nil {
		return nil, fmt.Errorf("read the AWS settings: %w", err)
	}
	return aws.ManagedStreamingIAM(func(ctx context.Context) (aws.Auth, error) {
		found, err := chain.Credentials.Retrieve(ctx)
		if err != nil {
			return aws.Auth{}, fmt.Errorf("find AWS credentials (an EC2 instance's role needs sasl.instance_role: true): %w", err)
		}
		return aws.Auth{AccessKey: found.AccessKeyID, SecretKey: found.SecretAccessKey, SessionToken: found.SessionToken}, nil
	}), nil
}
