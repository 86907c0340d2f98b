package api

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/format"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// maxDescriptorBytes bounds what an open stream keeps outside the budget.
const maxDescriptorBytes = 1 << 20

// mediaType is a Content-Type without its parameters, in lower case.
func mediaType(r *http.Request) string {
	name, _, _ := strings.Cut(header(r, "Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(name))
}

func formatOfMediaType(name string) (format.Spec, error) {
	remedy := "set Content-Type to application/x-ndjson, application/json, text/csv, text/tab-separated-values or application/avro"
	switch name {
	case "", "application/json", "application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonl",
		"application/jsonlines", "application/x-jsonlines", "text/json", "text/plain", "application/x-www-form-urlencoded",
		"application/gzip", "application/x-gzip", "application/zstd":
		return format.Spec{Kind: format.JSON}, nil
	case "text/csv", "application/csv":
		return format.Spec{Kind: format.CSV}, nil
	case "text/tab-separated-values", "text/tsv":
		return format.Spec{Kind: format.TSV}, nil
	case "application/avro", "application/x-avro", "avro/binary":
		return format.Spec{Kind: format.Avro}, nil
	case "application/msgpack", "application/x-msgpack":
		remedy = "send JSON: in Fluent Bit's http output, set format to json_lines"
	case "multipart/form-data":
		remedy = "send the file as the body itself: with curl, use --data-binary @FILE in place of -F"
	case "application/protobuf", "application/x-protobuf":
		remedy = "Protobuf rows need their descriptor, so send them through the Append or Stream RPC, or set the sender's encoding to JSON"
	default:
		if strings.HasSuffix(name, "+json") {
			return format.Spec{Kind: format.JSON}, nil
		}
	}
	return format.Spec{}, refuse(http.StatusUnsupportedMediaType, "unsupported_format", "the Content-Type %.80q is not taken; %s", name, remedy)
}

func formatOfProto(f *sluicev1.Format) (format.Spec, error) {
	var kind format.Kind
	if err := kind.UnmarshalText([]byte(cmp.Or(f.GetName(), "json"))); err != nil {
		return format.Spec{}, refuse(http.StatusUnsupportedMediaType, "unsupported_format", "%v", err)
	}
	return format.Spec{Kind: kind, Descriptor: f.GetDescriptorSet(), Message: f.GetMessageName()}, nil
}
