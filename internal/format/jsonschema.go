package format

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/schema"
)

var jsonSchemas schemaCache[connectTypes]

// jsonSchemaNode is one schema of a JSON Schema document.
type jsonSchemaNode = map[string]any

// compileJSONSchema returns the column types that a JSON Schema gives the properties of a row. The schema's
// other rules are the producer's to keep. A property whose type is unclear is left to inference.
func compileJSONSchema(source []byte) (connectTypes, error) {
	var document any
	if len(source) > maxSchemaBytes || json.Unmarshal(source, &document) != nil {
		return nil, &Error{Message: "the JSON Schema is not valid JSON of under 1 MiB; register one that is"}
	}
	root, _ := document.(jsonSchemaNode)
	types := connectTypes{}
	properties, _ := essence(root, root)["properties"].(jsonSchemaNode)
	for name, property := range properties {
		if t := jsonSchemaType(essence(root, property)); t != nil {
			types[name] = t
		}
	}
	return types, nil
}

// essence follows references within the document, and choices between null and one other schema.
func essence(root jsonSchemaNode, from any) jsonSchemaNode {
	const mostSteps = 16 // A reference may lead back to itself.
	for range mostSteps {
		n, _ := from.(jsonSchemaNode)
		oneOf, _ := n["oneOf"].([]any)
		anyOf, _ := n["anyOf"].([]any)
		choices := slices.DeleteFunc(slices.Concat(oneOf, anyOf), func(choice any) bool {
			c, _ := choice.(jsonSchemaNode)
			return c["type"] == "null"
		})
		ref, _ := n["$ref"].(string)
		if path, local := strings.CutPrefix(ref, "#/"); local {
			from = root
			for step := range strings.SplitSeq(path, "/") {
				parent, _ := from.(jsonSchemaNode)
				from = parent[step]
			}
		} else if len(choices) == 1 && n["type"] == nil {
			from = choices[0]
		} else {
			return n
		}
	}
	return nil
}

var jsonSchemaTypes = connectTypes{
	"integer": plainType(schema.Number), "number": plainType(schema.Float), "boolean": plainType(schema.Boolean),
	"string": plainType(schema.Text), "string date": plainType(schema.Date), "string date-time": plainType(schema.TimestampTZ),
	"object": plainType(schema.Object), "array": plainType(schema.Array),
}

func jsonSchemaType(n jsonSchemaNode) *connectType {
	// Connect's converter puts a logical type's name in the title.
	title, _ := n["title"].(string)
	given, _ := n["connect.parameters"].(jsonSchemaNode)
	parameters := map[string]string{}
	for name, value := range given {
		parameters[name] = fmt.Sprint(value)
	}
	if t := logicalType(title, parameters); t != nil {
		return t
	}
	if n["connect.type"] == "bytes" {
		return settingTypes["bytes"]
	}

	name, _ := n["type"].(string)
	if names, _ := n["type"].([]any); len(names) == 2 && slices.Contains(names, "null") {
		name, _ = names[1-slices.Index(names, "null")].(string)
	}
	if format, _ := n["format"].(string); jsonSchemaTypes[name+" "+format] != nil {
		name += " " + format
	}
	return jsonSchemaTypes[name]
}
