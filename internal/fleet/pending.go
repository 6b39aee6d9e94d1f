package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"lastcall/internal/notice"
)

// byExperiment ends the code of an interruption by Fault Injection Service.
const byExperiment = "-by-experiment"

var spotActions = map[string]string{
	"marked-for-termination": "terminate",
	"marked-for-stop":        "stop",
	"marked-for-hibernation": notice.Hibernate,
}

// A Source lists the whole region's notices of some kinds, in few calls.
type Source func(ctx context.Context, now time.Time) ([]notice.Notice, error)

// Sources are what the sweep asks, besides the groups.
func (f *Fleet) Sources() map[notice.Kind]Source {
	return map[notice.Kind]Source{
		notice.Retirement:    func(ctx context.Context, now time.Time) ([]notice.Notice, error) { return f.Scheduled(ctx, "", now) },
		notice.CapacityBlock: f.blockEnds,
		notice.Spot:          func(ctx context.Context, _ time.Time) ([]notice.Notice, error) { return f.interruptions(ctx, marked()) },
	}
}

func marked() []types.Filter {
	var codes []string
	for code := range spotActions {
		codes = append(codes, code, code+byExperiment)
	}
	return filter("status-code", codes...)
}

// Warnings lists the region's spot warnings for a drain that is about to begin. So it
// asks only once, and briefly.
func (f *Fleet) Warnings(ctx context.Context) ([]notice.Notice, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return f.interruptions(ctx, marked(), func(o *ec2.Options) { o.RetryMaxAttempts = 1 })
}

// Interruption returns the spot notice that EC2 has given an instance, if any.
func (f *Fleet) Interruption(ctx context.Context, id string) (notice.Notice, bool, error) {
	found, err := f.interruptions(ctx, filter("instance-id", id))
	if i := slices.IndexFunc(found, func(n notice.Notice) bool { return n.Instance == id }); i >= 0 {
		return found[i], true, nil
	}
	return notice.Notice{}, false, err
}

// interruptions needs no paging: without MaxResults, EC2 gives all.
func (f *Fleet) interruptions(ctx context.Context, filters []types.Filter, options ...func(*ec2.Options)) (notices []notice.Notice, err error) {
	out, err := f.ec2.requests(ctx, &ec2.DescribeSpotInstanceRequestsInput{Filters: filters}, options...)
	if err != nil {
		return nil, fmt.Errorf("describing spot requests: %w", err)
	}
	for _, request := range out.SpotInstanceRequests {
		if request.Status == nil || request.Status.UpdateTime == nil || request.InstanceId == nil {
			continue
		}
		if action, marked := spotActions[strings.TrimSuffix(aws.ToString(request.Status.Code), byExperiment)]; marked {
			n := notice.Interruption(*request.InstanceId, action, *request.Status.UpdateTime)
			n.Source, n.ID = notice.Sweep, aws.ToString(request.SpotInstanceRequestId)
			notices = append(notices, n)
		}
	}
	return notices, nil
}

// Scheduled returns the events that EC2 lists for one instance or, given "",
// for all. Those that are finished or cancelled come as withdrawn, before
// the next of each kind.
func (f *Fleet) Scheduled(ctx context.Context, id string, now time.Time) ([]notice.Notice, error) {
	in := &ec2.DescribeInstanceStatusInput{InstanceIds: []string{id}}
	if id == "" {
		in = &ec2.DescribeInstanceStatusInput{MaxResults: aws.Int32(1000), Filters: filter("event.code",
			"instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop")}
	}
	var notices []notice.Notice
	for pages := ec2.NewDescribeInstanceStatusPaginator(f.ec2, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("describing scheduled events: %w", err)
		}
		for _, status := range page.InstanceStatuses {
			for _, event := range status.Events {
				if event.NotBefore != nil {
					notices = append(notices, scheduled(aws.ToString(status.InstanceId), event, now))
				}
			}
		}
	}
	slices.SortStableFunc(notices, func(a, b notice.Notice) int { return a.Start.Compare(b.Start) })
	var over, next []notice.Notice
	seen := map[[2]string]bool{}
	for _, n := range notices {
		if key := [2]string{n.Instance, string(n.Kind)}; n.Withdrawn {
			over = append(over, n)
		} else if !seen[key] {
			next, seen[key] = append(next, n), true
		}
	}
	return append(over, next...), nil
}

func scheduled(id string, e types.InstanceStatusEvent, now time.Time) notice.Notice {
	description := aws.ToString(e.Description)
	return notice.Notice{
		Kind: notice.ScheduledKind(string(e.Code)), Instance: id, Source: notice.Sweep,
		ID: aws.ToString(e.InstanceEventId), Detail: string(e.Code),
		Time: now, Start: e.NotBefore.Truncate(time.Second), End: aws.ToTime(e.NotAfter),
		Withdrawn: strings.HasPrefix(description, "[Completed]") || strings.HasPrefix(description, "[Cancel"),
	}
}
