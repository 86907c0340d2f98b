package channels_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/channels"
	"github.com/sluice/sluice/internal/emulator/credentials"
	"github.com/sluice/sluice/internal/emulator/store"
	"github.com/sluice/sluice/internal/emulator/streaming"
)

// This delivers three rows. A real source reads a durable log, and its Save
// writes the mark to disk for the next NewChannel.
func Example() {
	account, stop := localSnowflake() // Or channels.Account{Name: "myorg-myacct", User: "LOADER", PrivateKey: key}.
	defer stop()
	client, err := channels.NewClient(account, channels.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	rows := []string{`{"id":1}`, `{"id":2}`, `{"id":3}`}
	last := channels.Position(len(rows))
	ctx, done := context.WithCancel(context.Background())
	defer done()
	var saved channels.Mark

	source := channels.Source{
		ID: "7F3A",
		Read: func(_ context.Context, after channels.Position, yield func(channels.Chunk) bool) error {
			for p := after + 1; p <= last; p++ {
				if !yield(channels.Chunk{First: p, Last: p, Rows: 1, Data: []byte(rows[p-1] + "\n")}) {
					break
				}
			}
			return nil
		},
		Save: func(_ context.Context, mark channels.Mark) error {
			if saved = mark; mark.Committed == last {
				done()
			}
			return nil
		},
	}
	channel, err := client.NewChannel(channels.DefaultPipe("DB", "S", "T"), "ORDERS_7F3A", source, saved)
	if err != nil {
		log.Fatal(err)
	}
	channel.Flush()
	if err := channel.Run(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("committed:", saved.Committed, "refused:", saved.Refused)
	// Output: committed: 3 refused: 0
}

func localSnowflake() (account channels.Account, stop func()) {
	tables := new(store.Memory)
	tables.CreateTable(table)
	server := streaming.New(streaming.Config{Store: tables, Account: credentials.NewAccount("org-acct", testUser)})
	return channels.Account{Name: "org-acct", URL: streaming.AccountURL, User: "loader", PrivateKey: testKey, Transport: server}, server.Close
}
