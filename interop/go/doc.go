// Package interop drives the stock rocketmq-client-go against a broker. Start it with interop/run.
package interop
