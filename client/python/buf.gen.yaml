# From the repository's root, with requirements-dev.txt installed:
#   buf generate --template client/python/buf.gen.yaml
version: v2
plugins:
  - local: [python, client/python/protoc_gen_grpc_tools.py]
    out: client/python/src
  - local: protoc-gen-mypy
    out: client/python/src
    opt: quiet
  - local: protoc-gen-mypy_grpc
    out: client/python/src
    opt: quiet
