# Sourced by the sdks step: checks the TypeScript SDK and installs its tarball.
# It works on a copy, so that no node_modules appears in the checkout.
export npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false npm_config_loglevel=error
cp client/typescript/package{,-lock}.json "$build"
npm ci --prefer-offline --prefix "$build" --ignore-scripts
PATH=$build/node_modules/.bin:$PATH

generated typescript src/gen
cp -R client/typescript/{src,test,tsconfig.json,eslint.config.js} LICENSE "$build"
cp examples/typescript/*.ts "$build/test"
cd "$build"
npm pack --silent --foreground-scripts # It runs tsc.
tsc --project test
eslint --max-warnings 0 .

# The lock file pins the tarball's dependencies.
cp test/out/*.js package-lock.json "$installed"
cd "$installed"
echo '{"private": true, "type": "module"}' >package.json
npm install --prefer-offline --ignore-scripts "$build"/*.tgz
node --test --test-reporter=dot producer.test.js
esbuild conformance.js --bundle --format=esm --platform=browser --log-level=warning --outfile=page.js
