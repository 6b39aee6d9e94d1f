package migrate

import (
	"fmt"
	"math"
	"regexp"
	"strings"
)

// A typing slip can run a secret into its key, as in webhookURL=https://...
var afterName = regexp.MustCompile(`(?s)([:=]).*`)

// unknown is the entry for a name that NTH ignored. Spelling gives a key's name of the same sort.
func unknown(prefix, name string, spelling func(key) string) entry {
	name = fmt.Sprintf("%.64s", afterName.ReplaceAllString(name, "$1..."))
	nearest, least := "", math.MaxInt
	for _, k := range keys {
		if known := spelling(k); known != "" {
			if d := editDistance(strings.ToLower(name), strings.ToLower(known)); d < least {
				nearest, least = known, d
			}
		}
	}
	return entry{name: fmt.Sprintf("%s%+q", prefix, name), nearest: nearest}
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
