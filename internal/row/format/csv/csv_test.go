package csv_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/format/csv"
	"github.com/sluice/sluice/internal/row/format/formattest"
)

func table(t *testing.T, text string, o format.CSVOptions) string {
	t.Helper()
	return formattest.MustDecode(t, []byte(text), format.Spec{Kind: csv.Kind}, format.Options{CSV: o})
}

func TestATableAsPeopleSaveItGivesTheSameRows(t *testing.T) {
	const clean = "zip,name,amount\n01067,Zoë,1234.5\n10115,\"Lee, \"\"Sam\"\"\",\n"
	for name, text := range map[string]string{
		"clean":              clean,
		"byte-order mark":    "\ufeff" + clean,
		"UTF-16 with tabs":   formattest.MarkedUTF16("zip\tname\tamount\r\n01067\tZoë\t1234.5\r\n10115\tLee, \"Sam\"\t\r\n"),
		"comment":            "# exported by tool, version 2, on Monday\n" + clean,
		"title with commas":  "Orders, March, 2026\n" + clean,
		"units":              strings.Replace(clean, "amount\n", "amount\n,,EUR\n", 1),
		"total and footer":   clean + "Grand total:,,1234.5\nExported on Monday\n",
		"CRLF":               strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                 strings.ReplaceAll(clean, "\n", "\r"),
		"no last line break": strings.TrimSpace(clean),
		"blank lines":        "\n" + strings.ReplaceAll(clean, "\n", "\n  \n,,\n"),
		"decimal commas":     "zip;name;amount\n01067;Zoë;1234,5\n10115;Lee, \"Sam\";\n",
		"thousands points":   "zip;name;amount\n01067;Zoë;1.234,5\n10115;Lee, \"Sam\";\n",
		"thousands spaces":   "zip;name;amount\n01067;Zoë;1\u00a0234,5\n10115;Lee, \"Sam\";\n",
		"thousands commas":   strings.Replace(clean, "1234.5", `"1,234.5"`, 1),
		"pipes":              "zip|name|amount\n01067|Zoë|1234.5\n10115|Lee, \"Sam\"|\\N\n",
		"Excel's sep line":   "sep=^\nzip^name^amount\n01067^Zoë^1234.5\n10115^Lee, \"Sam\"^\n",
		"title":              "Orders\n" + clean,
		"padded title":       "Orders; March,,\n,,\n" + clean,
		"export details":     "Exported,2026-03-01\nBy,finance\n\n" + clean,
		"groups of columns":  ",Values,\n" + clean,
		"header spaces":      strings.Replace(clean, "zip,name,amount", " zip ,name ,amount ", 1),
		"space after commas": "zip, name, amount\n01067, Zoë, 1234.5\n10115, \"Lee, \"\"Sam\"\"\", \n",
		"all in quotes":      "\"zip\",\"name\",\"amount\"\n\"01067\",\"Zoë\",\"1234.5\"\n\"10115\",\"Lee, \"\"Sam\"\"\",\"\"\n",
		"trailing delimiter": strings.ReplaceAll(clean, "\n", ",\n"),
	} {
		t.Run(name, func(t *testing.T) {
			formattest.WantRows(t, strings.Trim(strings.ReplaceAll(table(t, text, format.CSVOptions{}), "-\n", ""), "-\n"),
				`{"zip":"01067","name":"Zoë","amount":1234.5}`, `{"zip":10115,"name":"Lee, \"Sam\"","amount":null}`)
		})
	}
}

func TestNoLineOfDataIsTakenForSomethingElse(t *testing.T) {
	for text, want := range map[string][]string{
		"name\nLee; Sam\nKim; Bo\n":                     {`{"name":"Lee; Sam"}`, `{"name":"Kim; Bo"}`},
		",a\nx,y\nz,1\n":                                {`{"column_1":"x","a":"y"}`, `{"column_1":"z","a":1}`},
		"a,b\nx,y,z\nu,v,w\n":                           {"!invalid_csv", "!invalid_csv"},
		"a,b,,\nx,y,z,w\nu,v,s,t\n":                     {`{"a":"x","b":"y","column_3":"z","column_4":"w"}`, `{"a":"u","b":"v","column_3":"s","column_4":"t"}`},
		"a,b,a,a_2\nw,x,y,z\n":                          {`{"a":"w","b":"x","a_3":"y","a_2":"z"}`},
		"id,\"net\r\nprice\"\n1,2\n":                    {`{"id":1,"net price":2}`},
		"a,b\n1,2\n,\n":                                 {`{"a":1,"b":2}`, "-"},
		"Sales report\nname,city\nAnn,Rome\nBob,Oslo\n": {"-", `{"name":"Ann","city":"Rome"}`, `{"name":"Bob","city":"Oslo"}`},
		"a,b\n(direct),(none)\nx,y\nsum,5\n":            {`{"a":"(direct)","b":"(none)"}`, `{"a":"x","b":"y"}`, `{"a":"sum","b":5}`},
		"id\tt\tn\n1\t\"Hi\t7\n2\t12\"\t9\n":            {`{"id":1,"t":"\"Hi","n":7}`, `{"id":2,"t":"12\"","n":9}`},
		"id\tt\tn\n1\t\"a\nb\"\t7\n":                    {`{"id":1,"t":"a\nb","n":7}`},
		"country,2024,2025\nNO,1,2\n":                   {`{"country":"NO","2024":1,"2025":2}`},
		"id,amount\n,$\n1,2\n":                          {"-", `{"id":1,"amount":2}`},
		"size,grade\nm,A\n":                             {`{"size":"m","grade":"A"}`},
		"id,parts\n1,\"1,2\"\n":                         {`{"id":1,"parts":"1,2"}`},
		"firm,city,n\nTotal,Paris,1\n":                  {`{"firm":"Total","city":"Paris","n":1}`},
		"a,b\n x ,\"\"\n":                               {`{"a":" x ","b":""}`},
		"a\tb\n\"Hi\" I said\t5\" disk\n":               {`{"a":"\"Hi\" I said","b":"5\" disk"}`},
	} {
		formattest.WantRows(t, table(t, text, format.CSVOptions{}), want...)
	}
}

func TestABadLineCostsOnlyItself(t *testing.T) {
	text := "a,b,c\n1,\"two\nlines\",é\n2,x\n3,x,y,\n4,\"open,y\n5,\"ok\",é\na,b,c\n6,Caf\xc3,y\n\n"
	formattest.WantRows(t, formattest.SourceRows(t, format.Piece{Data: []byte(text), Spec: format.Spec{Kind: csv.Kind}}),
		`2 {"a":1,"b":"two\nlines","c":"é"}`, "4 !invalid_csv", "5 !invalid_csv", "6 !invalid_csv",
		`7 {"a":5,"b":"ok","c":"é"}`, "8 !not_a_row", "9 !invalid_utf8\n")
	table(t, text, format.CSVOptions{})
}

func TestALineIsATotalOnlyIfItsNumbersAreTheSums(t *testing.T) {
	const rows = "id,name,amount\n1,a,5.10\n2,b,6.20\n"
	for tail, passed := range map[string]int{
		"Total,,11.30\n":                        1,
		`"Total","","11.3"`:                     1,
		",Summe,11.30\n":                        1,
		"Total,,11.30\nExported 2026-03-09,,\n": 2,
		",,11.30\n":                             1,
		"All,,11.30\n":                          1,
		"Subtotal,,11.3\n3,c,1\nSubtotal,,1\nTotal,,12.3\n": 3,
		"3,c,11.30\n":         0,
		"Total,,12\n":         0,
		"Total,Paris,11.30\n": 0,
		",,11.30\n4,d,1\n":    0,
	} {
		got := strings.Split(table(t, rows+tail, format.CSVOptions{}), "\n")
		kept := slices.DeleteFunc(slices.Clone(got), func(row string) bool { return row == formattest.Skipped })
		if len(got)-len(kept) != passed {
			t.Errorf("%q: got %q, want %d lines passed over", tail, got, passed)
		}
	}
}

func TestATotalIsFoundWhereCreditsAndDebitsCancel(t *testing.T) {
	var ledger strings.Builder
	for _, sign := range []string{"", "-"} {
		for i := range 500 {
			fmt.Fprintf(&ledger, "a;%s%d.%02d\n", sign, 100_000+i*7919, i*37%100)
		}
	}
	for tail, isTotal := range map[string]bool{
		"Total;0.00\n": true, "Total;0\n": true, "b;0.01\nTotal;0.01\n": true, "b;-0.07\nTotal;-0.07\n": true,
		"Total;0.01\n": false, "b;0.01\nTotal;0.00\n": false, "b;0.01\nTotal;0.02\n": false, "b;0.00\n": false,
	} {
		for _, mark := range []string{".", ","} {
			got := table(t, strings.ReplaceAll("name;amount\n"+ledger.String()+tail, ".", mark), format.CSVOptions{})
			if last := got[strings.LastIndex(got, "\n")+1:]; (last == formattest.Skipped) != isTotal {
				t.Errorf("%q with the mark %s: the last line gives %s", tail, mark, last)
			}
		}
	}
}

func TestARowIsNoTotalByChance(t *testing.T) {
	const balanced, unbalanced = "cash;100.25\nsales;-100.25\n", "cash;5\nrefund;-5\nsales;12.50\n"
	for rows, want := range map[string]int{
		balanced + ";0.00\n":                         0,
		balanced + "Lump sum;0.00\n" + balanced:      0,
		balanced + "Total Energies;0.00\n":           0,
		balanced + "Grand Total:;0.00\n":             1,
		balanced + "fee;1.00\nTotal EUR;1.00\n":      1,
		unbalanced + "Total;0\n":                     0, // Only its whole numbers cancel.
		unbalanced + "fee;3\nLump sum;3\n":           0,
		unbalanced + "Total;12.50\nSubtotal May;0\n": 2,
	} {
		for _, mark := range []string{".", ","} {
			got := table(t, strings.ReplaceAll("name;amount\n"+rows, ".", mark), format.CSVOptions{})
			if strings.Count(got, "\n"+formattest.Skipped) != want {
				t.Errorf("%q with the mark %s: got %q, want %d lines passed over", rows, mark, got, want)
			}
		}
	}
}

func TestADecimalMarkIsSettledByItsOwnColumnAlone(t *testing.T) {
	for text, want := range map[string]string{
		"lat;kg\n48.137;12,5\n":         `{"lat":"48.137","kg":12.5}`,
		"kg\tsizes\n1.250\t38,40\n":     `{"kg":"1.250","sizes":38.40}`,
		"kg;version\n1,234;1.5\n":       `{"kg":"1,234","version":1.5}`,
		"n,price\n1.234,\"12,50\"\n":    `{"n":"1.234","price":"12,50"}`,
		"n,price\n1.234,12.5\n":         `{"n":1.234,"price":12.5}`,
		"a;b\n1,234;1.234\n0,5;0.5\n":   `{"a":1.234,"b":1.234}`,
		"a,b\nx,\"12,5\"\ny,\"-3,5\"\n": `{"a":"x","b":12.5}`,
	} {
		first, _, _ := strings.Cut(table(t, text, format.CSVOptions{}), "\n")
		formattest.WantRows(t, first, want)
	}
}

func TestTextIsReadByItsMarkElseItsDeclaredEncodingElseAsUTF8(t *testing.T) {
	const czech, want = "id,name\n1,Dvo\xf8\xe1k\n", `{"id":1,"name":"Dvořák"}`
	stream := format.CSVOptions{Encoding: "windows-1250"}
	formattest.WantRows(t, table(t, czech, stream), want)
	formattest.WantRows(t, table(t, "\ufeffid,name\n1,Dvořák\n", stream), want)
	formattest.WantRows(t, table(t, formattest.MarkedUTF16("id,name\n1,Dvořák\ufffd\n"), stream), `{"id":1,"name":"Dvořák`+"\ufffd"+`"}`)
	formattest.WantRows(t, table(t, "id,name\n1,\xcd\xf5\n", format.CSVOptions{Encoding: "GBK"}), `{"id":1,"name":"王"}`)

	refused, _ := formattest.DecodeAll([]byte(czech), format.Spec{Kind: csv.Kind}, format.Options{})
	formattest.WantRows(t, formattest.JoinRows(refused), "!invalid_utf8")
	formattest.WantRows(t, formattest.MustDecode(t, refused[0].Original, refused[0].Spec, format.Options{CSV: stream}), want)

	_, err := formattest.DecodeAll([]byte("id,name\n1,\x81\n"), format.Spec{Kind: csv.Kind}, format.Options{CSV: stream})
	formattest.WantUnreadable(t, err, "not valid windows-1250")
	for _, name := range strings.Fields("utf-8 macintosh koi8-r cp437 cp850 iso-8859-1 iso-8859-2 iso-8859-15 windows-874 windows-1258") {
		if err := csv.CheckOptions(format.CSVOptions{Encoding: name}); err != nil {
			t.Error(err)
		}
	}
}

func TestADeadLetterOfVersion1IsReadByItsFirstLine(t *testing.T) {
	for _, c := range []struct{ original, encoding, want string }{
		{"sep=; decimal=comma encoding=utf-8\na;b\n1,234;é\n", "windows-1250", `{"a":1.234,"b":"é"}`},
		{"sep=, decimal=plain encoding=single-byte\na,b\n1,Zo\xeb\n", "", `{"a":1,"b":"Zoë"}`},
		{"sep=, decimal=plain encoding=single-byte\na,b\n1,\xf8\n", "windows-1250", `{"a":1,"b":"ř"}`},
		{"sep=, decimal=point encoding=ascii\n1,b\n(direct),(none)\n", "", `{"1":"(direct)","b":"(none)"}`},
	} {
		formattest.WantRows(t, table(t, c.original, format.CSVOptions{Encoding: c.encoding}), c.want)
	}
}

func TestALineIsNotRefusedForABrokenQuoteOnALaterOne(t *testing.T) {
	formattest.WantRows(t, table(t, "a,b\n1, \"x\ny\",\"z\n2,w\n", format.CSVOptions{}), `{"a":1,"b":" \"x"}`, "!invalid_csv", `{"a":2,"b":"w"}`)
}

func TestAnUnreadableTableNamesTheCause(t *testing.T) {
	for text, words := range map[string]string{
		"1,Ana\n2,Bo\n":                      "names the columns",
		"id,name1,Ana,7":                     "--data-binary",
		"{\"a\":1,\"b\":2}\n":                "this is JSON",
		"a,\xcc\xee\n1,2":                    "csv.encoding",
		"a\x00,\x00b\x00":                    "send --encoding",
		"ann@example.com\nbob@example.com\n": "names the columns",
		"Jan 5 2026,Coffee,$4.50\nJan 6 2026,Tea,$3.00\n":   "names the columns",
		"A-1,Ann\nA-2,Bob\n":                                "looks like the rows",
		"Ann,2024\nBob,2025\n":                              "names the columns",
		"Ann,,,\nBob,,,\nCy,x,Rome,vip\nDi,y,Oslo,\n":       "only one cell",
		"tags\nred;green;blue\ncat;dog;fish\nx;y;z\n":       "either a title or",
		"region,target\nEast,50\n\nid,name,amount\n1,a,5\n": "second table",
		"Sales report,March\nname,amount\nAnn,5\nBob,6\n":   "look like headers",
		"People,\nname,city\nAnn,Rome\n":                    "only one cell",
		"```csv\na,b\n1,2\n```\n":                           "code fence",
		"BZh91AY&SY":                                        "bzip2",
		"\xfd7zXZ\x00":                                      "xz",
		"a.csv" + strings.Repeat("\x00", 252) + "ustar":     "tar archive",
		"PK\x03\x04":                "save the sheet as CSV",
		strings.Repeat("a,", 1<<15): "line breaks",
	} {
		_, err := formattest.DecodeAll([]byte(text), format.Spec{Kind: csv.Kind}, format.Options{})
		formattest.WantUnreadable(t, err, words)
	}
}

func TestSettingsSettleWhatTheTextCannot(t *testing.T) {
	formattest.WantRows(t, table(t, "a:b:c\n1,234:\xcc\xee\xf1\xea\xe2\xe0:n/a\n", format.CSVOptions{Delimiter: ":", Decimal: "comma", Encoding: "windows-1251", Nulls: []string{"n/a"}}),
		`{"a":1.234,"b":"Москва","c":null}`)

	rows, _ := formattest.DecodeAll([]byte("a;b\n1,234;x\n"), format.Spec{Kind: csv.Kind}, format.Options{})
	formattest.WantRows(t, formattest.JoinRows(rows), `{"a":"1,234","b":"x"}`)
	formattest.WantRows(t, formattest.MustDecode(t, rows[0].Original, rows[0].Spec, format.Options{CSV: format.CSVOptions{Decimal: "comma"}}), `{"a":1.234,"b":"x"}`)
}

func TestANumberIsNeverGuessed(t *testing.T) {
	for text, want := range map[string][4]string{ // plain, point, comma, either; ? is a fault
		"1.234":      {"1.234", "1.234", "1234", "?"},
		"1,234":      {"?", "1234", "1.234", "?"},
		"12,5":       {"?", "?", "12.5", "12.5"},
		"0,123":      {"?", "?", "0.123", "0.123"},
		"12.5":       {"12.5", "12.5", "12.5", "12.5"},
		"1,234.5":    {"1234.5", "1234.5", "?", "1234.5"},
		"−1'234.50":  {"-1234.50", "-1234.50", "?", "-1234.50"},
		"1.234.567":  {"?", "?", "1234567", "1234567"},
		"1,5E-3":     {"?", "?", "1.5E-3", "1.5E-3"},
		"1,23,4":     {"1,23,4", "1,23,4", "1,23,4", "1,23,4"},
		"04.03.2026": {"04.03.2026", "04.03.2026", "04.03.2026", "04.03.2026"},
	} {
		for notation, want := range want {
			got, _, fault := format.ReadNumeral(format.Value{Type: format.String, Data: []byte(text), Cell: format.CellOf(format.Notation(notation))}, new(format.Arena))
			if fault != nil {
				got = []byte("?")
			}
			if string(got) != want {
				t.Errorf("%s in %s notation: got %s, want %s", text, format.NotationNames[notation], got, want)
			}
		}
	}
}

func FuzzCSV(f *testing.F) {
	f.Add([]byte("Title\r\n\r\na;b;\r\n1,5;\"x\"\"\ny\";\nZo\xeb;\\N;\n"))
	f.Add([]byte("sep=, decimal=comma encoding=utf-8\n\"a\", \"b\"\n1, \"\"\n"))
	f.Add([]byte("  \"\n\"0\n\""))
	f.Add([]byte(",A\n0, \"\n\",\""))
	f.Add([]byte("\"a\tb\n\"0\t1\n\"\t2"))
	f.Add([]byte(formattest.MarkedUTF16("a\tb\n\"1\t2\n")))
	f.Fuzz(func(t *testing.T, data []byte) { formattest.FuzzBatch(t, data, format.Spec{Kind: csv.Kind}) })
}

func TestAShapeWithAnImpossibleDelimiterIsRefused(t *testing.T) {
	for _, delimiter := range []string{`"`, " ", "\n", "\r", "é"} {
		text := "a" + delimiter + "b\n" + strings.Repeat(`""`+delimiter+"\n", 100)
		_, err := formattest.DecodeAll([]byte(text), format.Spec{Kind: csv.Kind, Shape: &format.FileShape{Delimiter: delimiter}}, format.Options{})
		formattest.WantUnreadable(t, err, "the delimiter must be")
	}
}

func TestBlocksHoldOnlyTheRowsThatNextReadsPlainly(t *testing.T) {
	rows := strings.Repeat("alpha,7\nbeta,8\n", 20)
	for _, text := range []string{
		"Sales in March\n\nname,n\n" + rows,
		"name, n\n" + strings.ReplaceAll(rows, ",", ", "),
		"name,n\n" + rows + ",\n , \n" + rows + strings.Repeat("x", 100) + ",1\n" + rows + "name,n\n" + rows,
	} {
		for _, shape := range []*format.FileShape{nil, {Delimiter: ","}} {
			formattest.CheckBlocks(t, []byte(text), format.Spec{Kind: csv.Kind, Shape: shape}, format.Options{MaxRowBytes: 50})
		}
	}
}
