package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/kubenode"
	"lastcall/internal/lab"
	"lastcall/internal/notice"
	"lastcall/internal/operate/wire"
	"lastcall/internal/record"
)

const operatorMethod = `Time is that of the whole lastcall command with -o json, with a cold function and %d ms of delay on each call. Memory is the function's peak.
The nodes are shared out among the clusters, which share one control plane. The marked nodes' records and the log are written by the benchmark.
The log has one drain of ten workloads for each node, among ten times as many other lines. CloudWatch Logs is the stand-in, which scans faster than the real one may.`

// operator times the commands that read a whole account.
func (b *bench) operator() {
	var rows [][]string
	for _, z := range []size{usual, large} {
		if b.chosen("operator", z.name) {
			rows = append(rows, b.operatorRows(z)...)
		}
	}
	printTable("The lastcall command", fmt.Sprintf(operatorMethod, callDelay.Milliseconds()),
		[]string{"Command", "Clusters", "Nodes", "Drains", "Seconds", "MiB", "AWS calls", "Kubernetes calls"}, rows)
}

func (b *bench) operatorRows(z size) (rows [][]string) {
	log.Printf("setting up %d clusters and %d nodes", z.clusters, z.nodes)
	s := b.openStage()
	defer s.close()
	f := &fleet{trial: s.begin(lab.Options{}), size: z}
	defer f.Close()
	f.clusters = []*lab.Cluster{f.Cluster}
	for i := 1; i < z.clusters; i++ {
		f.clusters = append(f.clusters, f.AddCluster("other-"+strconv.Itoa(i)))
	}
	for _, c := range f.clusters {
		check(c.Tenant.AddIdleNodes(f.ctx, z.nodes/z.clusters))
	}
	f.writeHistory()

	marked := 0
	for _, c := range []struct {
		command string
		drains  int
	}{{"history", z.nodes}, {"status", z.atOnce}, {"status", z.nodes}} {
		if c.command == "status" {
			f.mark(marked, c.drains)
			marked = c.drains
		}
		var runs series
		for range b.runs {
			b.measure(&runs, fmt.Sprintf("operator/%s/%s/%d", z.name, c.command, c.drains), func() sample { return f.timeCommand(c.command, c.drains) })
		}
		rows = append(rows, []string{
			c.command, strconv.Itoa(z.clusters), strconv.Itoa(z.nodes), strconv.Itoa(c.drains),
			runs.cell("time", "%.2f"), runs.cell("memory", "%.0f"), runs.cell("aws", "%.0f"), runs.cell("kubernetes", "%.0f"),
		})
	}
	return rows
}

// timeCommand fails unless the answer has every drain.
func (f *fleet) timeCommand(command string, want int) sample {
	defer f.slow(callDelay)()
	defer f.Function.Recycle()
	cmd := exec.CommandContext(f.ctx, lab.Program("lastcall"), command, "-o", "json")
	cmd.Env, cmd.Stderr = f.Cloud.Env(f.Operator()), log.Writer()
	before, began := f.totals(), time.Now()
	out := must(cmd.Output())
	took, after := time.Since(began), f.totals()
	s := sample{"time": took.Seconds(), "aws": after["aws"] - before["aws"], "kubernetes": after["kubernetes"] - before["kubernetes"]}

	type answer struct{ Drains []struct{} }
	replies := make([]struct{ Answer answer }, 1)
	if command == "history" {
		check(json.Unmarshal(out, &replies[0].Answer))
	} else {
		check(json.Unmarshal(out, &replies))
		invocations := f.Function.Invocations()
		s["memory"] = mebibytes(invocations[len(invocations)-1].RSS)
	}
	got := len(replies[0].Answer.Drains)
	require(got == want, "%s shows %d drains, not %d", command, got, want)
	return s
}

// mark gives a range of the nodes, counted across the clusters in turn, the record of a blocked drain.
func (f *fleet) mark(from, to int) {
	var all errgroup.Group
	all.SetLimit(32)
	for i := from; i < to; i++ {
		all.Go(func() error {
			name, instance := f.clusters[i%len(f.clusters)].Tenant.IdleNode(1 + i/len(f.clusters))
			now := time.Now()
			r := record.Record{
				Version: 1, Group: group, Notices: []notice.Notice{{Kind: notice.Terminate, Instance: instance, Time: now, Start: now.Add(time.Hour)}},
				Began: now, Lease: record.Lease{Owner: "bench", Until: now.Add(record.ParkTerm), Parked: true},
				PodsLeft: 3, Waiting: "team-1/app-1-5d8f7c9b6d-x2x7q, whose budget team-1/app-1 allows no disruption",
			}
			patch := must(json.Marshal(map[string]any{"metadata": metav1.ObjectMeta{
				Labels: map[string]string{kubenode.MarkLabel: instance}, Annotations: map[string]string{record.Annotation: string(must(json.Marshal(r)))},
			}}))
			_, err := f.Client.CoreV1().Nodes().Patch(f.ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
	}
	check(all.Wait())
	f.sleep(2 * time.Second) // Status reads the API server's cache.
}

func (f *fleet) writeHistory() {
	for i := range f.size.nodes {
		line := wire.Finished{
			Time: time.Now().Add(-time.Hour), Cluster: f.clusters[i%len(f.clusters)].Name, Node: "node-" + strconv.Itoa(i), Instance: fmt.Sprintf("i-%017x", i),
			InstanceType: "m7g." + strconv.Itoa(2+i%7) + "xlarge", Zone: "zone-" + strconv.Itoa(i%3), Notice: string(notice.Spot), Outcome: "drained", Evicted: new(30),
		}
		for w := range 10 {
			line.Workloads = append(line.Workloads, wire.Workload{Workload: fmt.Sprintf("team-%d/Deployment/app-%d", i%19, w), Pods: 3})
			f.Cloud.PutLog(line.Time, `{"level":"info","message":"event handled"}`)
		}
		f.Cloud.PutLog(line.Time, string(must(json.Marshal(struct {
			Message string `json:"message"`
			wire.Finished
		}{wire.FinishedMessage, line}))))
	}
}
