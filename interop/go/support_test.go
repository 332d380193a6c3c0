package interop

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// Generous, since only a failing case reaches it.
const deadline = 90 * time.Second

var (
	againstApache = os.Getenv("INTEROP_BROKER") == "apache"
	// Lets a run reuse a node that earlier runs have written to.
	runName   = strconv.FormatInt(time.Now().UnixMilli(), 36)
	nameCount atomic.Int64
)

func TestMain(m *testing.M) {
	scratch := os.Getenv("INTEROP_SCRATCH")
	if scratch == "" {
		log.Fatal("INTEROP_SCRATCH is not set: start the suite with interop/run")
	}
	if err := rlog.SetOutputPath(filepath.Join(scratch, "go-client.log")); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// differsFromApache marks a case where Apogee departs from Apache RocketMQ on purpose. It is
// skipped against Apache, unless INTEROP_DIFFERENCES is set to see it fail there.
func differsFromApache(t *testing.T, reason string) {
	t.Helper()
	if againstApache && os.Getenv("INTEROP_DIFFERENCES") == "" {
		t.Skip(reason)
	}
}

func unique(prefix string) string {
	return fmt.Sprintf("go-%s-%s-%d", prefix, runName, nameCount.Add(1))
}

// numbered returns distinct bodies whose text order is also their numeric order.
func numbered(prefix string, count int) []string {
	bodies := make([]string, count)
	for index := range bodies {
		bodies[index] = fmt.Sprintf("%s-%04d", prefix, index)
	}
	return bodies
}

func bodiesOf(messages []*primitive.MessageExt) []string {
	bodies := make([]string, len(messages))
	for index, message := range messages {
		bodies[index] = string(message.Body)
	}
	return bodies
}

func sorted(bodies []string) []string {
	return slices.Sorted(slices.Values(bodies))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	within(t, deadline, what, condition)
}

func within(t *testing.T, limit time.Duration, what string, condition func() bool) {
	t.Helper()
	for end := time.Now().Add(limit); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("waited %v in vain for %s", limit, what)
		}
	}
}
