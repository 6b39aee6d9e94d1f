package realnode

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"runtime"
	"testing/fstest"
)

// Image is on every machine. Its entry point, /pod, is the program in ./pod.
const Image = "registry.example.com/pod:lab"

// writeImage writes Image in the format of `docker save`.
func writeImage(path, program string) error {
	binary, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	layer, err := archive(fstest.MapFS{"pod": {Data: binary, Mode: 0o755}})
	if err != nil {
		return err
	}
	image, err := archive(fstest.MapFS{
		"layer.tar":     {Data: layer},
		"manifest.json": {Data: fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, Image)},
		"config.json": {Data: fmt.Appendf(nil, `{"os": "linux", "architecture": %q, "config": {"Entrypoint": ["/pod"]},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256(layer))},
	})
	if err != nil {
		return err
	}
	return os.WriteFile(path, image, 0o600)
}

func archive(files fstest.MapFS) ([]byte, error) {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	if err := w.AddFS(files); err != nil {
		return nil, err
	}
	err := w.Close()
	return out.Bytes(), err
}
