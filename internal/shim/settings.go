package shim

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/caarlos0/env/v11"

	"lastcall/internal/envconfig"
)

// Settings keep the names of NTH's IMDS mode. The switches choose what is
// reported; the function chooses what is done about it.
type Settings struct {
	Spot              bool `env:"ENABLE_SPOT_INTERRUPTION_DRAINING" envDefault:"true"`
	Maintenance       bool `env:"ENABLE_SCHEDULED_EVENT_DRAINING" envDefault:"true"`
	Lifecycle         bool `env:"ENABLE_ASG_LIFECYCLE_DRAINING" envDefault:"true"`
	Rebalance         bool `env:"ENABLE_REBALANCE_MONITORING" envDefault:"true"`
	RebalanceDraining bool `env:"ENABLE_REBALANCE_DRAINING" envDefault:"false"`

	// MetadataURL, when empty, is left to the SDK.
	MetadataURL   string          `env:"INSTANCE_METADATA_URL"`
	MetadataTries uint8           `env:"METADATA_TRIES" envDefault:"3"`
	DryRun        bool            `env:"DRY_RUN" envDefault:"false"`
	LogLevel      envconfig.Level `env:"LOG_LEVEL" envDefault:"info"`
	JSONLogging   bool            `env:"JSON_LOGGING" envDefault:"false"`

	ListenAddress  netip.Addr `env:"LISTEN_ADDRESS" envDefault:"127.0.0.1"`
	Probes         bool       `env:"ENABLE_PROBES_SERVER" envDefault:"false"`
	ProbesPort     uint16     `env:"PROBES_SERVER_PORT" envDefault:"8080"`
	ProbesPath     string     `env:"PROBES_SERVER_ENDPOINT" envDefault:"/healthz"`
	Prometheus     bool       `env:"ENABLE_PROMETHEUS_SERVER" envDefault:"false"`
	PrometheusPort uint16     `env:"PROMETHEUS_SERVER_PORT" envDefault:"9092"`
}

// Load reads the settings from an environment, as os.Environ gives it. An
// empty variable counts as unset. The error names every bad setting.
func Load(environ []string) (Settings, error) {
	var s Settings
	if err := envconfig.Parse(&s, environ, invalid); err != nil {
		return s, err
	}
	var errs []error
	if s.MetadataURL != "" && !isHTTP(s.MetadataURL) {
		errs = append(errs, invalid("MetadataURL", fmt.Errorf("%q is not a URL that starts with http://", s.MetadataURL)))
	}
	if s.MetadataTries == 0 {
		errs = append(errs, invalid("MetadataTries", errors.New(`"0" is less than 1`)))
	}
	if !strings.HasPrefix(s.ProbesPath, "/") {
		errs = append(errs, invalid("ProbesPath", fmt.Errorf("%q does not start with /", s.ProbesPath)))
	}
	return s, errors.Join(errs...)
}

func invalid(field string, err error) error {
	return fmt.Errorf("setting %s: %w", envconfig.Variable[Settings](field), err)
}

func isHTTP(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

var (
	assignment = regexp.MustCompile(`^(?:export\s+)?(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"']*))(?:\s+#.*)?$`)
	forTheSDK  = regexp.MustCompile(`^(AWS_.*|(HTTPS?|NO)_PROXY|SSL_CERT_FILE)$`)
)

// Export puts the NAME=value lines of a file into the environment, where Load
// and the AWS SDK find them. A file that does not exist has no lines.
func Export(path string) error {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	known, err := env.GetFieldParams(&Settings{})
	if err != nil {
		return err
	}
	for i, line := range strings.Split(strings.TrimPrefix(string(text), "\uFEFF"), "\n") {
		// With other line ends, or in UTF-16, a comment would swallow the settings.
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' && !strings.ContainsAny(line, "\r\x00") {
			continue
		}
		m := assignment.FindStringSubmatch(line)
		if m == nil {
			return fmt.Errorf("%s:%d: not NAME=value, or not UTF-8 with LF or CRLF line ends", path, i+1)
		}
		name := strings.ToUpper(m[1])
		if !forTheSDK.MatchString(name) && !slices.ContainsFunc(known, func(f env.FieldParams) bool { return f.Key == name }) {
			return fmt.Errorf("%s:%d: the shim has no setting %s", path, i+1, name)
		}
		if err := os.Setenv(name, m[2]+m[3]+m[4]); err != nil {
			return fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
	}
	return nil
}
