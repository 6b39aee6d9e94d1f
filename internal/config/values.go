package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"lastcall/internal/envconfig"
)

// List is comma-separated text, without the spaces around its items.
type List []string

func (l *List) UnmarshalText(text []byte) error {
	*l = nil
	for item := range strings.SplitSeq(string(text), ",") {
		if item = strings.TrimSpace(item); item != "" {
			*l = append(*l, item)
		}
	}
	return nil
}

// Action is the answer to a notice. Each one includes those before it.
type Action int

const (
	Ignore Action = iota
	Announce
	Cordon
	Evict
)

var actionNames = []string{"ignore", "announce", "cordon", "drain"}

func (a Action) String() string { return actionNames[a] }

func (a *Action) UnmarshalText(text []byte) error {
	i, err := envconfig.OneOf(text, actionNames...)
	*a = Action(i)
	return err
}

// Choice is true, false or auto.
type Choice int

const (
	Auto Choice = iota
	Always
	Never
)

var choiceNames = []string{"auto", "true", "false"}

func (c Choice) String() string { return choiceNames[c] }

func (c *Choice) UnmarshalText(text []byte) error {
	if b, err := strconv.ParseBool(string(text)); err == nil {
		text = strconv.AppendBool(nil, b)
	}
	i, err := envconfig.OneOf(text, choiceNames...)
	*c = Choice(i)
	return err
}

// Effect is the effect of a taint.
type Effect string

func (e *Effect) UnmarshalText(text []byte) error {
	effects := []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}
	i, err := envconfig.OneOf(text, effects...)
	*e = Effect(effects[i])
	return err
}

// Annotations are written key=value,key=value.
type Annotations map[string]string

func (a *Annotations) UnmarshalText(text []byte) error {
	var items List
	_ = items.UnmarshalText(text) // It cannot fail.
	*a = Annotations{}
	for _, item := range items {
		key, value, found := strings.Cut(item, "=")
		key = strings.TrimSpace(key)
		if !found || len(content.IsLabelKey(strings.ToLower(key))) > 0 {
			return fmt.Errorf("%q is not key=value with a valid annotation key", item)
		}
		(*a)[key] = strings.TrimSpace(value)
	}
	return nil
}

// Headers are written as a JSON object. They may hold a token, so no error
// repeats a value.
type Headers map[string]string

func (h *Headers) UnmarshalText(text []byte) error {
	if json.Unmarshal(text, (*map[string]string)(h)) != nil {
		return errors.New("not a JSON object of strings")
	}
	for name, value := range *h {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return errors.New("a name or value has a character that HTTP forbids")
		}
	}
	return nil
}
