package format

import (
	"bytes"
	"math/big"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func TestScanSpansSeesEachValueAndNothingAroundIt(t *testing.T) {
	defer func(can bool) { canUseAssembly = can }(canUseAssembly)
	random := rand.New(rand.NewPCG(1, 0))
	for _, canUseAssembly = range []bool{canUseAssembly, false} {
		for range 1000 {
			data := bytes.Repeat([]byte{"a5 "[random.IntN(3)]}, 1+random.IntN(300))
			for range random.IntN(8) {
				data[random.IntN(len(data))] = "\"\"\\\x00\x1f\x7f\x80\xff9:"[random.IntN(10)]
			}
			var want TextScan
			spans := make([]Span, random.IntN(MaxBlockRows+1))
			for row := range spans {
				start := random.IntN(len(data) + 1)
				text := data[start:min(len(data), start+random.IntN(100))]
				spans[row] = Span{uint32(start), uint32(start + len(text))}
				if bytes.Contains(text, []byte(`"`)) {
					want.Quotes.Add(row)
				}
				if !IsPlainASCII(bytes.ReplaceAll(text, []byte(`"`), nil)) {
					want.Others.Add(row)
				}
				if BeginsWord(text) {
					want.Words.Add(row)
				}
			}
			padded := append(data, strings.Repeat(`"\`, random.IntN(40))...)
			if got := ScanSpans(padded[:len(data):len(padded)], spans); got != want {
				t.Fatalf("%q at %v: got %+v, want %+v", data, spans, got, want)
			}
		}
	}
}

func TestDoubledQuotesBecomeEscapedOnes(t *testing.T) {
	can := canUseAssembly
	defer func() { canUseAssembly = can }()
	random := rand.New(rand.NewPCG(2, 0))
	for i := range 1000 {
		canUseAssembly = can && i%2 == 0
		var text string
		for range random.IntN(100) {
			text += []string{`"`, `"`, "!", "#", "\xa2"}[random.IntN(5)]
		}
		padding := strings.Repeat(" ", 31)
		doubled := []byte(strings.ReplaceAll(text, `"`, `""`) + padding)
		if got := AppendUndoubled(nil, doubled); string(got) != text+padding {
			t.Fatalf("%q is undoubled as %q", doubled, got)
		}
		if EscapeDoubled(doubled); string(doubled) != strings.ReplaceAll(text, `"`, `\"`)+padding {
			t.Fatalf("%q is escaped as %q", text, doubled)
		}
	}
}

func TestAShortDecimalIsANumberAsJSONWritesIt(t *testing.T) {
	plain := regexp.MustCompile(`^(0|[1-9]\d*)(?:\.(\d+))?$`)
	random := rand.New(rand.NewPCG(3, 0))
	const alphabet = "000123456789012345678....-e/:, \xb0"
	for range 50_000 {
		data := make([]byte, 8+random.IntN(10))
		for i := range data {
			data[i] = alphabet[random.IntN(len(alphabet))]
		}
		text := string(data[8:])
		d, ok := ReadShortDecimal(data, Span{8, uint32(len(data))})
		parts := plain.FindStringSubmatch(text)
		if ok != (parts != nil && len(text) <= 8) {
			t.Fatalf("%q: got %t", text, ok)
		}
		if !ok {
			continue
		}
		want, _ := new(big.Rat).SetString(text)
		if d.Whole != len(parts[1]) || d.Decimals != len(parts[2]) || big.NewRat(d.Scaled(), ShortDecimalScale).Cmp(want) != 0 {
			t.Fatalf("%q: got %+v, which is %d when scaled", text, d, d.Scaled())
		}
	}
}
