package jsonnumber_test

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/internal/strictjson/jsonnumber"
)

// exactly returns the double nearest to a number, without strconv.
func exactly(t *testing.T, number string) float64 {
	t.Helper()
	rational, ok := new(big.Rat).SetString(number)
	if !ok {
		t.Fatalf("math/big cannot read %.80s", number)
	}
	value, _ := rational.Float64()
	return value
}

// parseFloat gives an infinity on overflow, as exactly does.
func parseFloat(number string) float64 {
	value, _ := strconv.ParseFloat(number, 64)
	return value
}

// hardNumber spells a value at or just above the midpoint of two doubles, where
// strconv takes its slow path. Its length is often close to the limits.
func hardNumber(random *rand.Rand) string {
	low := math.Float64frombits(random.Uint64N(math.Float64bits(math.MaxFloat64)))
	midpoint := new(big.Rat).SetFloat64(low)
	midpoint.Add(midpoint, new(big.Rat).SetFloat64(math.Nextafter(low, math.Inf(1))))
	whole, fraction, _ := strings.Cut(midpoint.Quo(midpoint, big.NewRat(2, 1)).FloatString(1075), ".")
	fraction = strings.TrimRight(fraction, "0")
	digits := strings.TrimLeft(whole+fraction, "0")
	exponent := -len(fraction)
	if padding := []int{0, 799, 800, 801, 802, 1500}[random.IntN(6)] - len(digits); padding > 0 {
		digits += strings.Repeat("0", padding-1) + strconv.Itoa(random.IntN(2))
		exponent -= padding
	}
	switch random.IntN(3) {
	case 0:
		return fmt.Sprintf("%se%d", digits, exponent)
	case 1:
		point := 1 + random.IntN(len(digits)-1)
		return fmt.Sprintf("-%s.%sE%+08d", digits[:point], digits[point:], exponent+len(digits)-point)
	}
	zeros := random.IntN(1000)
	if random.IntN(10) == 0 {
		zeros += 99_500
	}
	return fmt.Sprintf("0.%s%se%d", strings.Repeat("0", zeros), digits, exponent+len(digits)+zeros)
}

func TestEveryNumberIsReadExactlyOrRefused(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var passed, misread int
	for range 3000 {
		number := hardNumber(random)
		want := exactly(t, number)
		isMisread := parseFloat(number) != want
		if isMisread {
			misread++
		}
		if jsonnumber.Check(number) == nil {
			passed++
			if isMisread {
				t.Fatalf("%.2000s passes, but is read as %g, not %g", number, parseFloat(number), want)
			}
		}
		short := string(jsonnumber.Shorten([]byte(number)))
		if parseFloat(short) != want || jsonnumber.Check(short) != nil {
			t.Fatalf("%.2000s is shortened to %.2000s, which is refused or is not %g", number, short, want)
		}
	}
	t.Logf("%d numbers passed, and strconv misread %d of the others", passed, misread)
	if passed < 1000 {
		t.Errorf("only %d numbers passed", passed)
	}
}

func TestEveryDoubleKeepsItsUsualSpellings(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	values := []float64{0, 1e-300, 5e-324, 1e308, math.MaxFloat64}
	for range 1000 {
		values = append(values, math.Float64frombits(random.Uint64N(math.Float64bits(math.MaxFloat64))))
	}
	for _, value := range values {
		exact := strings.TrimRight(strconv.FormatFloat(value, 'f', 1074, 64), "0") + "0"
		for _, number := range []string{strconv.FormatFloat(value, 'e', -1, 64), strconv.FormatFloat(value, 'f', -1, 64), exact} {
			if err := jsonnumber.Check(number); err != nil {
				t.Fatalf("%s: %v", number, err)
			}
		}
	}
}

func TestOnlyNumbersAreCheckedAndShortened(t *testing.T) {
	for text, want := range map[string]string{
		`{"1e100000": "\" 1e100000", "b": [1e99999, 1e-0000001, true]}`: "",
		`{"a\\": -1e100000, "b": [1.0, 0e100000]}`:                      `{"a\\": -0.1e999, "b": [1.0, 0]}`,
		`[25e-99999999999999999999999]`:                                 `[0.25e-999]`,
	} {
		isRefused := jsonnumber.Check(text) != nil
		got := string(jsonnumber.Shorten([]byte(text)))
		if want == "" && (isRefused || got != text) || want != "" && (!isRefused || got != want) {
			t.Errorf("%s: refused is %t, and it is shortened to %s", text, isRefused, got)
		}
	}
}

func FuzzShortenedJSONIsValidAndPasses(f *testing.F) {
	f.Add([]byte(`{"a\"": [-1.5e100000, "1e100000", 0.0]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		short := jsonnumber.Shorten(text)
		if jsontext.Value(text).IsValid() && (!jsontext.Value(short).IsValid() || jsonnumber.Check(short) != nil) {
			t.Fatalf("got %s", short)
		}
	})
}
