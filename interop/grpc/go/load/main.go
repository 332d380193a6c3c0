// Command load is the generator of bench/grpc. It prints how many messages it moved, and in how
// many seconds.
//
//	load ENDPOINT NAME send SECONDS
//	load ENDPOINT NAME receive COUNT
//
// NAME is both the topic and the group.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
)

const (
	clients          = 4
	sendersPerClient = 32
	batchSize        = 32
	bodyBytes        = 1024
	invisibleTime    = 30 * time.Second
	stallTimeout     = time.Minute
	noNewMessage     = 40401
)

var (
	moved   atomic.Int64
	started time.Time
)

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: load ENDPOINT NAME send SECONDS | load ENDPOINT NAME receive COUNT")
	}
	config := &rmq.Config{Endpoint: os.Args[1], ConsumerGroup: os.Args[2], Credentials: &credentials.SessionCredentials{}}
	amount, err := strconv.ParseInt(os.Args[4], 10, 64)
	check(err)
	var workers []func()
	for range clients {
		if os.Args[3] == "send" {
			workers = append(workers, senders(config, time.Duration(amount)*time.Second))
		} else {
			workers = append(workers, receiver(config, amount))
		}
	}
	started = time.Now()
	inParallel(len(workers), func(number int) { workers[number]() })
	finish()
}

func senders(config *rmq.Config, duration time.Duration) func() {
	producer, err := rmq.NewProducer(config, rmq.WithTopics(config.ConsumerGroup))
	check(err)
	producer.SetRequestTimeout(stallTimeout)
	check(producer.Start())
	body := make([]byte, bodyBytes)
	rand.Read(body)
	return func() {
		end := time.Now().Add(duration)
		inParallel(sendersPerClient, func(int) {
			for time.Now().Before(end) {
				message := &rmq.Message{Topic: config.ConsumerGroup, Body: body}
				message.SetTag("paid")
				message.SetKeys(fmt.Sprint("order-", moved.Add(1)))
				_, err := producer.Send(context.Background(), message)
				check(err)
			}
		})
	}
}

// Each message is acknowledged by a call of its own, as every SDK does it.
func receiver(config *rmq.Config, count int64) func() {
	subscription := map[string]*rmq.FilterExpression{config.ConsumerGroup: rmq.SUB_ALL}
	consumer, err := rmq.NewSimpleConsumer(config, rmq.WithSimpleAwaitDuration(5*time.Second),
		rmq.WithSimpleSubscriptionExpressions(subscription))
	check(err)
	consumer.SetRequestTimeout(10 * time.Second)
	check(consumer.Start())
	return func() {
		for progress := time.Now(); time.Since(progress) < stallTimeout; {
			messages, err := consumer.Receive(context.Background(), batchSize, invisibleTime)
			if refusal, ok := rmq.AsErrRpcStatus(err); ok && refusal.Code == noNewMessage {
				continue
			}
			check(err)
			inParallel(len(messages), func(number int) { check(consumer.Ack(context.Background(), messages[number])) })
			// The other receivers are in a poll that will find nothing.
			if moved.Add(int64(len(messages))) >= count {
				finish()
			}
			progress = time.Now()
		}
		log.Fatalf("only %d of %d messages came", moved.Load(), count)
	}
}

func finish() {
	fmt.Println(moved.Load(), time.Since(started).Seconds())
	os.Exit(0)
}

func inParallel(count int, work func(number int)) {
	var group sync.WaitGroup
	for number := range count {
		group.Go(func() { work(number) })
	}
	group.Wait()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
