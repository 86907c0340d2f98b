package format

import (
	"bytes"
	"encoding/binary"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\ufeff"

func hasPrefix(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

// asUTF8 returns a text batch as UTF-8 without a byte-order mark, converting UTF-16 into *scratch. It does
// not check the result, so that bad text refuses only the row that holds it.
func asUTF8(data []byte, scratch *[]byte) ([]byte, error) {
	var order binary.ByteOrder
	switch {
	case hasPrefix(data, "\x1f\x8b"):
		return nil, &Error{Message: "the rows are still gzip-compressed; send Content-Encoding: gzip, and compress them only once"}
	case hasPrefix(data, "\x28\xb5\x2f\xfd"):
		return nil, &Error{Message: "the rows are still zstd-compressed; send Content-Encoding: zstd, and compress them only once"}
	case hasPrefix(data, "Obj\x01"):
		return nil, &Error{Message: "this is an Avro container file; send Content-Type: application/avro"}
	case hasPrefix(data, "\xff\xfe\x00\x00"), hasPrefix(data, "\x00\x00\xfe\xff"):
		return nil, &Error{Message: "the text is UTF-32; convert it to UTF-8"}
	case hasPrefix(data, "\xff\xfe"), len(data) >= 4 && data[0] != 0 && data[1] == 0 && data[2] != 0 && data[3] == 0:
		order = binary.LittleEndian
	case hasPrefix(data, "\xfe\xff"), len(data) >= 4 && data[0] == 0 && data[1] != 0 && data[2] == 0 && data[3] != 0:
		order = binary.BigEndian
	}
	if order != nil {
		if len(data)%2 != 0 {
			return nil, &Error{Message: "the text is UTF-16 but ends in the middle of a character; send all of it, or convert it to UTF-8"}
		}
		*scratch = appendUTF16((*scratch)[:0], data, order)
		data = *scratch
	}
	return bytes.TrimPrefix(data, []byte(byteOrderMark)), nil
}

// appendUTF16 converts UTF-16. Half a surrogate pair becomes the three bytes that would spell it, which are
// not valid UTF-8, rather than a replacement character that would pass for data.
func appendUTF16(dst, data []byte, order binary.ByteOrder) []byte {
	for i := 0; i < len(data); i += 2 {
		r := rune(order.Uint16(data[i:]))
		if utf16.IsSurrogate(r) {
			whole := utf8.RuneError
			if i+4 <= len(data) {
				whole = utf16.DecodeRune(r, rune(order.Uint16(data[i+2:])))
			}
			if whole == utf8.RuneError {
				dst = append(dst, 0xe0|byte(r>>12), 0x80|byte(r>>6)&0x3f, 0x80|byte(r)&0x3f)
				continue
			}
			r, i = whole, i+2
		}
		dst = utf8.AppendRune(dst, r)
	}
	return dst
}
