# Sourced by the sdks step: checks the Java SDK and installs its jar. The POM
# makes every compiler warning an error.
export MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djansi.noreset=true ${MAVEN_OPTS:-}"
maven() { mvn --batch-mode --quiet --file "$build/pom.xml" "$@"; }
pinned() { sed -n "s|.*<$1.version>\(.*\)</$1.version>.*|\1|p" client/java/pom.xml; }
cp client/java/pom.xml "$build"

# maven_tool GROUP NAME VERSION takes a program from Maven Central.
maven_tool() {
  local bin=$ci_cache/maven/$2-$3 platform
  platform=$(uname -s | sed 's/Linux/linux/; s/Darwin/osx/')-$(uname -m | sed -E 's/aarch64|arm64/aarch_64/')
  if [[ ! -x $bin/$2 ]]; then
    maven dependency:copy -Dartifact="$1:$2:$3:exe:$platform" -DoutputDirectory="$bin"
    chmod +x "$bin"/*.exe
    mv "$bin"/*.exe "$bin/$2"
  fi
  PATH=$bin:$PATH
}
maven_tool com.google.protobuf protoc "$(pinned protobuf)"
maven_tool io.grpc protoc-gen-grpc-java "$(pinned grpc)"
generated java src/main/java/sluice/v1

cp -R client/java/src "$build"
maven compile jar:jar dependency:copy-dependencies -DoutputDirectory="$installed/lib"
cp "$build"/target/*.jar "$installed/lib"
javac -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -Xlint:all -Werror -cp "$installed/lib/*" -d "$installed" \
  client/java/test/*.java examples/java/*.java
java -XX:TieredStopAtLevel=1 -cp "$installed/lib/*:$installed" ProducerTest
