// Package envconfig reads settings from the environment, for the function and the shim.
package envconfig

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"
)

var parsers = map[reflect.Type]env.ParserFunc{
	reflect.TypeFor[bool](): func(text string) (any, error) { return strconv.ParseBool(strings.ToLower(text)) },
	reflect.TypeFor[time.Duration](): func(text string) (any, error) {
		d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		if d < 0 {
			err = strconv.ErrRange
		}
		return d, err
	},
}

// messages replace the errors of the standard library's parsers.
var messages = map[reflect.Type]string{
	reflect.TypeFor[bool]():          "is neither true nor false",
	reflect.TypeFor[time.Duration](): "is not a length of time such as 90s, 15m or 2h",
	reflect.TypeFor[uint8]():         "is not a number up to 255",
	reflect.TypeFor[uint16]():        "is not a port",
	reflect.TypeFor[netip.Addr]():    "is not an IP address",
}

// Parse fills the struct that settings points to by its env tags from environ, as os.Environ
// gives it. An empty variable counts as unset. The error joins what invalid says of each bad field.
func Parse(settings any, environ []string, invalid func(field string, err error) error) error {
	vars := env.ToMap(environ)
	for name, value := range vars {
		vars[name] = strings.TrimSpace(value)
	}
	all, _ := errors.AsType[env.AggregateError](env.ParseWithOptions(settings, env.Options{Environment: vars, FuncMap: parsers}))
	for i, one := range all.Errors {
		if bad, ok := errors.AsType[env.ParseError](one); ok {
			if message := messages[bad.Type]; message != "" {
				f, _ := reflect.TypeOf(settings).Elem().FieldByName(bad.Name)
				bad.Err = fmt.Errorf("%q %s", vars[f.Tag.Get("env")], message)
			}
			all.Errors[i] = invalid(bad.Name, bad.Err)
		}
	}
	return errors.Join(all.Errors...)
}

// Variable names the variable of a field of T, or is "" if there is no such field.
func Variable[T any](field string) string {
	f, _ := reflect.TypeFor[T]().FieldByName(field)
	return f.Tag.Get("env")
}

// OneOf returns the index of the choice that text spells in any case, or 0 and an error.
func OneOf(text []byte, choices ...string) (int, error) {
	i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, string(text)) })
	if i < 0 {
		return 0, fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
	}
	return i, nil
}

// Level is the least severe kind of line that is logged.
type Level struct{ slog.Level }

func (l *Level) UnmarshalText(text []byte) error {
	if _, err := OneOf(text, "debug", "info", "warn", "error"); err != nil {
		return err
	}
	return l.Level.UnmarshalText(text)
}
