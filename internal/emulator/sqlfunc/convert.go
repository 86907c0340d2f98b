package sqlfunc

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash"
	"hash/fnv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
)

func init() {
	define("$CAST", "*", nil, cast)
	define("$NOT_NULL", "*t", sameType, func(_ *Call, a values) (any, error) {
		if a[0] == nil {
			return nil, NullIn(a.text(1))
		}
		return a[0], nil
	}).seesNulls = true
	for names, kind := range map[string]val.Kind{
		"TO_DOUBLE": val.Float, "TO_BOOLEAN": val.Boolean, "TO_VARIANT": val.Variant, "TO_ARRAY": val.Array, "TO_OBJECT": val.Object,
	} {
		define(names, "*", convertsTo(kind), cast)
	}
	for names, kind := range map[string]val.Kind{
		"TO_DATE DATE": val.Date, "TO_TIME TIME": val.Time, "TO_TIMESTAMP TO_TIMESTAMP_NTZ": val.NTZ,
		"TO_TIMESTAMP_LTZ": val.LTZ, "TO_TIMESTAMP_TZ": val.TZ,
	} {
		define(names, "*|*", convertsTo(kind), toTime)
	}
	define("TO_NUMBER TO_DECIMAL TO_NUMERIC", "*|**", toNumberType, cast)
	define("TO_CHAR TO_VARCHAR", "*|t", toCharType, toChar)
	define("TO_BINARY", "t|t", binary, func(_ *Call, a values) (any, error) { return val.DecodeBinary(a.text(0), a.textOr(1, "HEX")) })

	define("HEX_ENCODE", "s|i", text, func(_ *Call, a values) (any, error) {
		if a.intOr(1, 1) == 0 {
			return hex.EncodeToString(a.bytes(0)), nil
		}
		return strings.ToUpper(hex.EncodeToString(a.bytes(0))), nil
	})
	textual("BASE64_ENCODE", "s", func(a values) string { return base64.StdEncoding.EncodeToString(a.bytes(0)) })
	define("HEX_DECODE_STRING BASE64_DECODE_STRING", "t", text, decode)
	define("HEX_DECODE_BINARY BASE64_DECODE_BINARY", "t", binary, decode)

	define("MD5 MD5_HEX SHA1 SHA1_HEX", "s", text, digest)
	define("MD5_BINARY SHA1_BINARY", "s", binary, digest)
	define("SHA2 SHA2_HEX", "s|i", text, digest)
	define("SHA2_BINARY", "s|i", binary, digest)
	// Snowflake has no HMAC. It is here so that transforms, which do, can be checked against SQL.
	define("HMAC HMAC_SHA256", "ss|i", text, func(c *Call, a values) (any, error) {
		algorithm := sha2[a.intOr(2, 256)]
		if algorithm == nil {
			return nil, invalid(c, "digest size")
		}
		return sum(c, hmac.New(algorithm, a.bytes(1)), a.bytes(0)), nil
	})
	define("HASH", "v+", returns(val.NumberType(19, 0)), func(_ *Call, a values) (any, error) {
		h := fnv.New64a()
		fmt.Fprintf(h, "%q", []any(a))
		return int64(h.Sum64()), nil
	}).seesNulls = true
	define("UUID_STRING", "", returns(val.Type{Kind: val.Text, Length: 36}), func(*Call, values) (any, error) {
		return uuid.NewString(), nil
	}).Volatile = true
}

// CanTry reports whether the function also exists with TRY_ before its name.
func CanTry(name string) bool {
	return name == "PARSE_JSON" || strings.Contains(name, "_DECODE_") ||
		strings.HasPrefix(name, "TO_") && !strings.Contains("TO_CHAR TO_VARCHAR TO_VARIANT TO_ARRAY TO_OBJECT TO_JSON", name)
}

// NullIn is the error for a NULL in a NOT NULL column.
func NullIn(column string) error {
	return sqlerr.NullValue.Errorf("NULL result in a non-nullable column %s", column)
}

func cast(c *Call, a values) (any, error) { return val.Cast(a[0], c.Args[0].Kind, c.Result, c.Zone) }

func convertsTo(kind val.Kind) resultFunc {
	return func(args []val.Typed) (val.Type, error) {
		if !val.Castable(args[0].Type.Kind, kind) {
			return val.Type{}, sqlerr.ArgumentTypes.Compilef("invalid type: %s cannot be converted to %s", args[0].Type, kind)
		}
		return kind.Type(), nil
	}
}

var errNumberFormat = sqlerr.NotEmulated("format models for numbers")

func toNumberType(args []val.Typed) (val.Type, error) {
	precision, known := constantInt(args, 1, val.MaxPrecision)
	scale, alsoKnown := constantInt(args, 2, 0)
	if !known || !alsoKnown {
		return val.Type{}, errNumberFormat
	}
	if _, err := convertsTo(val.Number)(args); err != nil {
		return val.Type{}, err
	}
	return val.NamedType("NUMBER", precision, scale)
}

// toTime takes a format for text, or the scale of an epoch number.
func toTime(c *Call, a values) (any, error) {
	if len(a) == 1 {
		return cast(c, a)
	}
	subject := val.ToText(a[0], c.Args[0].Kind)
	if model, ok := a[1].(string); ok {
		if strings.EqualFold(model, "AUTO") {
			return cast(c, a)
		}
		return val.ParseTime(subject, val.CompileTimeFormat(model), c.Result, c.Zone)
	}
	epoch, isNumber := val.ParseDecimal(subject)
	if _, ok := a[1].(val.Decimal); !ok || !isNumber || !c.Result.Kind.IsTimestamp() || a.int(1) < 0 || a.int(1) > 9 {
		return nil, invalid(c, "epoch or scale")
	}
	epoch.Scale += a.int(1)
	return val.Cast(epoch, val.Number, c.Result, c.Zone)
}

func toCharType(args []val.Typed) (val.Type, error) {
	if kind := args[0].Type.Kind; len(args) == 2 && !kind.IsTemporal() && kind != val.Binary && kind != val.Null {
		return val.Type{}, errNumberFormat
	}
	return val.Text.Type(), nil
}

func toChar(c *Call, a values) (any, error) {
	if len(a) == 1 {
		return cast(c, a)
	}
	if t, ok := a[0].(time.Time); ok {
		return val.CompileTimeFormat(a.text(1)).Format(t), nil
	}
	switch strings.ToUpper(a.text(1)) {
	case "HEX":
		return cast(c, a)
	case "BASE64":
		return base64.StdEncoding.EncodeToString(a.bytes(0)), nil
	case "UTF-8", "UTF8":
		return utf8Text(a.bytes(0))
	}
	return nil, invalid(c, "binary format")
}

func utf8Text(b []byte) (any, error) {
	if !utf8.Valid(b) {
		return nil, sqlerr.BadBinary.Errorf("Invalid UTF8 detected while decoding")
	}
	return string(b), nil
}

func decode(c *Call, a values) (any, error) {
	format, _, _ := strings.Cut(c.Name, "_")
	b, err := val.DecodeBinary(a.text(0), format)
	if err != nil || c.Result.Kind == val.Binary {
		return b, err
	}
	return utf8Text(b)
}

var sha2 = map[int]func() hash.Hash{224: sha256.New224, 256: sha256.New, 384: sha512.New384, 512: sha512.New}

func digest(c *Call, a values) (any, error) {
	algorithm := sha2[a.intOr(1, 256)]
	switch {
	case strings.HasPrefix(c.Name, "MD5"):
		algorithm = md5.New
	case strings.HasPrefix(c.Name, "SHA1"):
		algorithm = sha1.New
	case algorithm == nil:
		return nil, invalid(c, "digest size")
	}
	return sum(c, algorithm(), a.bytes(0)), nil
}

func sum(c *Call, h hash.Hash, message []byte) any {
	h.Write(message)
	if c.Result.Kind == val.Binary {
		return h.Sum(nil)
	}
	return hex.EncodeToString(h.Sum(nil))
}
