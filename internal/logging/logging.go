// Package logging gives the function and the shim one log format.
package logging

import (
	"log/slog"
	"strings"
)

// Options spell the level and the message as NTH does, and leave out empty fields.
func Options(level slog.Level) *slog.HandlerOptions {
	return &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		switch {
		case a.Key == slog.MessageKey:
			a.Key = "message"
		case a.Key == slog.LevelKey:
			a.Value = slog.StringValue(strings.ToLower(a.Value.String()))
		case a.Value.Kind() == slog.KindString && a.Value.String() == "":
			return slog.Attr{}
		}
		return a
	}}
}
