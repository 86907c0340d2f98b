package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/spf13/cobra"
)

// profilerFlag is the address of Go's profiler. It lives in the command, since
// importing net/http/pprof adds routes to any program that embeds the gateway.
type profilerFlag struct{ address string }

func addProfilerFlag(cmd *cobra.Command) *profilerFlag {
	f := new(profilerFlag)
	cmd.Flags().StringVar(&f.address, "pprof", "", "loopback `ADDR` to serve Go's profiler on, at /debug/pprof/")
	return f
}

// start serves the profiler, if it was asked for, until ctx ends.
func (f *profilerFlag) start(ctx context.Context, out io.Writer) error {
	if f.address == "" {
		return nil
	}
	address, err := net.ResolveTCPAddr("tcp", f.address)
	if err != nil || !address.IP.IsLoopback() {
		return fmt.Errorf("--pprof asks nobody for a credential, so it takes a loopback address, such as 127.0.0.1:6060, and not %s", f.address)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("--pprof: %w", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 15 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go server.Serve(listener) //nolint:errcheck // It ends with the server.
	fmt.Fprintf(out, "Profiles are at http://%s/debug/pprof/\n", listener.Addr())
	return nil
}
