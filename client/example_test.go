package client_test

import (
	"context"
	"log"
	"strconv"

	"github.com/sluice/sluice/client"
)

type payment struct {
	ID     int    `json:"id"`
	Amount string `json:"amount"` // Text keeps a decimal exact.
}

func Example() {
	send := func(ctx context.Context) error {
		gateway, err := client.New("http://127.0.0.1:8470", client.Options{})
		if err != nil {
			return err
		}
		defer gateway.Close()

		producer, err := gateway.Open(ctx, "payments", client.ProducerOptions{
			OnResult: func(r client.Result) {
				for _, e := range r.Errors {
					log.Printf("batch %d, row %d: %s %s", r.Sequence, e.Row, e.Column, e.Message)
				}
			},
		})
		if err != nil {
			return err
		}
		if err := producer.Send(ctx, payment{ID: 1, Amount: "19.99"}); err != nil {
			return err
		}
		return producer.Close(ctx) // Nil means that every row is durable.
	}
	if err := send(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// A named producer that gives offset tokens can be killed at any moment and run
// again: each row still arrives once.
func ExampleProducer_SendAt() {
	ledger := []payment{{1, "19.99"}, {2, "5.00"}, {3, "120.50"}}
	export := func(ctx context.Context) error {
		gateway, err := client.New("http://127.0.0.1:8470", client.Options{})
		if err != nil {
			return err
		}
		defer gateway.Close()

		producer, err := gateway.Open(ctx, "payments", client.ProducerOptions{Name: "ledger-export"})
		if err != nil {
			return err
		}
		next := 0
		if token := producer.Status().OffsetToken; token != "" {
			if next, err = strconv.Atoi(token); err != nil {
				return err
			}
		}
		for ; next < len(ledger); next++ {
			if err := producer.SendAt(ctx, ledger[next], strconv.Itoa(next+1)); err != nil {
				return err
			}
		}
		return producer.Close(ctx)
	}
	if err := export(context.Background()); err != nil {
		log.Fatal(err)
	}
}
