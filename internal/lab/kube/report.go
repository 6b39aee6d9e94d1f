package kube

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// serveReports keeps the records of real pods, from what their processes say.
func (k *kubelet) serveReports(l net.Listener) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go k.readReports(conn)
	}
}

// readReports follows one process. If that hangs up without having exited, and
// its machine is still there, it was killed.
func (k *kubelet) readReports(conn net.Conn) {
	defer conn.Close()
	var p *process
	var own *Pod // nil for a hook
	for lines := bufio.NewReader(conn); ; {
		var node, event string
		var uid types.UID
		var code int32
		var nanoseconds int64
		if _, err := fmt.Fscanln(lines, &node, &uid, &event, &code, &nanoseconds); err != nil {
			break
		}
		if p == nil {
			if p = k.awaitProcess(node, uid); p == nil {
				return
			}
		}
		k.mu.Lock()
		if at := time.Unix(0, nanoseconds); event == "started" && (p.machine.up || p.machine.frozen) {
			own = p.begin(at)
		} else if p.running() && (own == nil || own == p.run) {
			p.record(event, code, at)
		}
		k.mu.Unlock()
	}
	now := time.Now()
	k.mu.Lock()
	defer k.mu.Unlock()
	if own != nil && own.Fate == "" {
		p.exit(now, Killed, killedCode)
	}
}

// awaitProcess allows for a watch that is behind the machine's kubelet.
func (k *kubelet) awaitProcess(node string, uid types.UID) (p *process) {
	_ = poll(k.alive, "the pod", func(context.Context) (bool, error) {
		k.mu.Lock()
		defer k.mu.Unlock()
		m := k.machines[node]
		if m != nil {
			p = m.pods[uid]
		}
		return m == nil || p != nil, nil
	})
	return p
}

func (p *process) record(event string, code int32, at time.Time) {
	switch event {
	case "exited":
		p.exit(at, Clean, code)
		return
	case "ready":
		p.run.Ready = at
	case "signalled":
		p.run.Signalled = at
		fallthrough
	case "hook":
		if p.run.Told.IsZero() || at.Before(p.run.Told) {
			p.run.Told = at
		}
	}
	p.machine.tenant.announce(p.run)
}
