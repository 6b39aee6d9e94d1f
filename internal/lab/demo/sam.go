package main

import (
	"context"
	"encoding/json"
	"maps"
	"net/url"
	"os"
	"path/filepath"

	"lastcall/internal/lab"
	"lastcall/internal/lab/relay"
)

// stageForSAM fills a new directory with what `sam local invoke` needs to use
// the lab until ctx ends. SAM puts its container on Docker's bridge, even when
// asked for the host's network, but it mounts the template's directory there.
// So the lab's addresses go in as sockets, and the relay starts the function.
func stageForSAM(ctx context.Context, l *lab.Lab, dir, binary string) error {
	sockets := filepath.Join(dir, "sockets")
	if err := os.MkdirAll(sockets, 0o755); err != nil {
		return err
	}
	for _, endpoint := range []string{l.Cloud.URL(), l.Cloud.Cluster(l.Name).Endpoint} {
		u, err := url.Parse(endpoint)
		if err != nil {
			return err
		}
		if err := relay.Export(ctx, sockets, u.Host); err != nil {
			return err
		}
	}

	// SAM mounts no file that a symbolic link points to.
	for name, source := range map[string]string{"template.yaml": lab.Path("template.yaml"), "bootstrap": lab.Program("relay"), "drainer": binary} {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o755); err != nil {
			return err
		}
	}

	// With the endpoint here, a shell that has real credentials reaches only the lab.
	variables := maps.Clone(l.Stack.Function.Environment)
	variables["AWS_ENDPOINT_URL"] = l.Cloud.URL()
	text, err := json.MarshalIndent(map[string]any{"Drainer": variables}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "env.json"), text, 0o600)
}
