# From the repository's root, with client/typescript/node_modules/.bin on PATH:
#   buf generate --template client/typescript/buf.gen.yaml
version: v2
plugins:
  - local: protoc-gen-es
    out: client/typescript/src/gen
    opt: [target=ts, import_extension=js]
