package kafkasource

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/sluice/sluice/internal/format"
)

// builtInFiles stand in for those that Confluent's serializers import without registering them.
var builtInFiles = map[string]string{
	"confluent/meta.proto": `syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
		message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
		extend google.protobuf.FileOptions { Meta file_meta = 1088; }
		extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
		extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
		extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
		extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }`,
	"confluent/type/decimal.proto": `syntax = "proto3"; package confluent.type;
		message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`,
	"google/type/date.proto": `syntax = "proto3"; package google.type;
		message Date { int32 year = 1; int32 month = 2; int32 day = 3; }`,
	"google/type/timeofday.proto": `syntax = "proto3"; package google.type;
		message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }`,
	"google/type/money.proto": `syntax = "proto3"; package google.type;
		message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }`,
}

// A protoMessage is one that a record can be, and those declared within it.
type protoMessage struct {
	encoding *format.Encoding
	nested   []protoMessage
}

func compileProto(ctx context.Context, text string, imports []imported) ([]protoMessage, error) {
	const root = "sluice/record.proto"
	sources := maps.Clone(builtInFiles)
	for _, i := range imports {
		sources[i.name] = i.text
	}
	sources[root] = text
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(
		&protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(sources)})}
	files, err := compiler.Compile(ctx, root)
	if err != nil {
		return nil, err
	}
	var set descriptorpb.FileDescriptorSet
	addWithImports(&set, files[0], map[string]bool{"google/protobuf/descriptor.proto": true}) // It is large, and the decoder has it.
	descriptor, err := proto.MarshalOptions{Deterministic: true}.Marshal(&set)
	if err != nil {
		return nil, err
	}
	messages := listMessages(files[0].Messages(), descriptor)
	if len(messages) == 0 {
		return nil, errors.New("it declares no message")
	}
	return messages, checkEncoding(messages[0].encoding)
}

func addWithImports(set *descriptorpb.FileDescriptorSet, file protoreflect.FileDescriptor, seen map[string]bool) {
	if seen[file.Path()] {
		return
	}
	seen[file.Path()] = true
	for i := range file.Imports().Len() {
		addWithImports(set, file.Imports().Get(i), seen)
	}
	set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
}

// listMessages leaves out the entries of maps, which a schema's text does not declare and a path does not count.
func listMessages(declared protoreflect.MessageDescriptors, descriptor []byte) (messages []protoMessage) {
	for i := range declared.Len() {
		if m := declared.Get(i); !m.IsMapEntry() {
			spec := format.Spec{Kind: format.Protobuf, Descriptor: descriptor, Message: string(m.FullName())}
			messages = append(messages, protoMessage{&format.Encoding{Spec: spec}, listMessages(m.Messages(), descriptor)})
		}
	}
	return messages
}

// cutMessagePath reads a count and that many indexes, which lead to a message. A count of zero means the first.
func cutMessagePath(messages []protoMessage, data []byte) (found *format.Encoding, rest []byte) {
	count, size := binary.Varint(data)
	if size <= 0 {
		return nil, nil
	}
	if data = data[size:]; count == 0 {
		return messages[0].encoding, data
	}
	for ; count > 0; count-- {
		index, size := binary.Varint(data)
		if size <= 0 || index < 0 || index >= int64(len(messages)) {
			return nil, nil
		}
		found, messages, data = messages[index].encoding, messages[index].nested, data[size:]
	}
	return found, data
}
