package interop

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// node is a process of the broker under test, known by the directory that interop/node runs it in.
type node struct {
	t         *testing.T
	directory string
	flags     []string
	process   *exec.Cmd
}

func sharedNode(t *testing.T) *node {
	return &node{t: t, directory: os.Getenv("INTEROP_SHARED_NODE")}
}

// ownNode starts a node for one case, which may then restart it.
func ownNode(t *testing.T, flags ...string) *node {
	directory, err := os.MkdirTemp(os.Getenv("INTEROP_SCRATCH"), "node-")
	must(t, err)
	n := &node{t: t, directory: directory, flags: flags}
	t.Cleanup(n.kill)
	n.start()
	return n
}

func (n *node) start() {
	path := filepath.Join(n.directory, "output.log")
	output, err := os.Create(path)
	must(n.t, err)
	defer output.Close()
	process := exec.Command(os.Getenv("INTEROP_NODE"), append([]string{n.directory}, n.flags...)...)
	process.Stdout, process.Stderr = output, output
	// A group of its own lets SIGKILL reach the JVMs that Apache's script runs. Being outside the
	// terminal's group, it needs the second setting to end with an interrupted run.
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	must(n.t, process.Start())
	n.process = process
	within(n.t, 4*time.Minute, "boot success in "+path, func() bool {
		text, _ := os.ReadFile(path)
		return bytes.Contains(text, []byte("boot success"))
	})
}

// stop sends SIGTERM and expects a clean exit.
func (n *node) stop() {
	must(n.t, n.process.Process.Signal(syscall.SIGTERM))
	err := n.process.Wait()
	n.process = nil
	must(n.t, err)
}

func (n *node) kill() {
	if n.process == nil {
		return
	}
	must(n.t, syscall.Kill(-n.process.Process.Pid, syscall.SIGKILL))
	_ = n.process.Wait() // reports the signal
	n.process = nil
}

func (n *node) resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{n.address(0)})
}

func (n *node) brokerAddress() string {
	return n.address(1)
}

func (n *node) address(index int) string {
	ports, err := os.ReadFile(filepath.Join(n.directory, "ports"))
	must(n.t, err)
	return "127.0.0.1:" + strings.Fields(string(ports))[index]
}
