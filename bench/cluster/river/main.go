// River's side of run.py, with the settings of River's own benchmark.
//
//	river URL fill COUNT | drain COUNT | stream SECONDS CLIENTS
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

type noop struct{}

func (noop) Kind() string { return "noop" }

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func fill(ctx context.Context, client *river.Client[pgx.Tx], count int) {
	jobs := make([]river.InsertManyParams, count)
	for i := range jobs {
		jobs[i].Args = noop{}
	}
	must(client.InsertManyFast(ctx, jobs))
}

func stream(ctx context.Context, client *river.Client[pgx.Tx], seconds, clients int) int {
	var count atomic.Int64
	var group sync.WaitGroup
	end := time.Now().Add(time.Duration(seconds) * time.Second)
	for range clients {
		group.Go(func() {
			for time.Now().Before(end) {
				must(client.Insert(ctx, noop{}, nil))
				count.Add(1)
			}
		})
	}
	group.Wait()
	return int(count.Load())
}

func main() {
	ctx := context.Background()
	mode, count := os.Args[2], must(strconv.Atoi(os.Args[3]))
	config := must(pgxpool.ParseConfig(os.Args[1]))
	config.MaxConns = 50
	driver := riverpgxv5.New(must(pgxpool.NewWithConfig(ctx, config)))
	quiet := slog.New(slog.DiscardHandler)
	must(must(rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})).Migrate(ctx, rivermigrate.DirectionUp, nil))

	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[noop]) error { return nil }))
	client := must(river.NewClient(driver, &river.Config{
		FetchCooldown:     2 * time.Millisecond,
		FetchPollInterval: 20 * time.Millisecond,
		Logger:            quiet,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2000}},
		Workers:           workers,
	}))
	if mode == "fill" {
		fill(ctx, client, count)
		return
	}

	// River sends this event once the outcome is stored.
	stored, _ := client.SubscribeConfig(&river.SubscribeConfig{
		ChanSize: 1 << 21,
		Kinds:    []river.EventKind{river.EventKindJobCompleted},
	})
	must(0, client.Start(ctx))
	began := time.Now()
	if mode == "stream" {
		count = stream(ctx, client, count, must(strconv.Atoi(os.Args[4])))
	}
	for range count {
		<-stored
	}
	fmt.Printf("{\"tasks\": %d, \"seconds\": %f}\n", count, time.Since(began).Seconds())
	must(0, client.Stop(ctx))
}
