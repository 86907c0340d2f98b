# From the repository's root, with protoc and protoc-gen-grpc-java on PATH, in the
# versions that pom.xml names:
#   buf generate --template client/java/buf.gen.yaml
version: v2
plugins:
  - protoc_builtin: java
    out: client/java/src/main/java
  - local: protoc-gen-grpc-java
    out: client/java/src/main/java
