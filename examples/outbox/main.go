// Outbox is one of several replicas that drain an outbox into Sluice. They take
// no lock and keep no state: two may send the same event, in different batches,
// and any may die between sending and deleting. The stream's dedupe key stores
// each event once all the same. See ../README.md.
//
// So that it needs no database, the outbox is a folder with a JSON file for each
// event. With a table, take is a SELECT ... LIMIT and remove a DELETE.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice/sluice/client"
)

const (
	batchEvents = 50
	idlePause   = 100 * time.Millisecond
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: outbox FOLDER")
	}
	log.Fatal(relay(context.Background(), os.Args[1]))
}

func relay(ctx context.Context, folder string) error {
	gateway, err := client.New(cmp.Or(os.Getenv("SLUICE_URL"), "http://127.0.0.1:8470"), client.Options{})
	if err != nil {
		return err
	}
	defer gateway.Close()
	producer, err := gateway.Open(ctx, "events", client.ProducerOptions{OnResult: func(r client.Result) {
		fmt.Printf("%d stored, %d stored before, %d refused\n", r.Accepted, r.Deduplicated, r.Rejected)
	}})
	for err == nil {
		err = drain(ctx, folder, producer)
	}
	return err
}

// drain deletes events only once the gateway has made them durable.
func drain(ctx context.Context, folder string, producer *client.Producer) error {
	paths, events, err := take(folder)
	if err != nil || len(events) == 0 {
		time.Sleep(idlePause)
		return err
	}
	for _, event := range events {
		if err := producer.Send(ctx, event); err != nil {
			return err
		}
	}
	if err := producer.Flush(ctx); err != nil {
		return err
	}
	return remove(paths)
}

// take reads the first few events. Another replica may be deleting them.
func take(folder string) (paths []string, events [][]byte, err error) {
	all, err := filepath.Glob(filepath.Join(folder, "*.json"))
	for _, path := range all[:min(len(all), batchEvents)] {
		event, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		paths, events = append(paths, path), append(events, event)
	}
	return paths, events, err
}

func remove(paths []string) error {
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
