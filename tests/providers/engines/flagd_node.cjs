// flagd's JavaScript engine. It reads a definition and a list of contexts, and answers for each pair.
const { FlagdCore } = require("@openfeature/flagd-core");

const [definition, contexts] = JSON.parse(require("fs").readFileSync(0, "utf8"));
const quiet = { error() {}, warn() {}, info() {}, debug() {} };
const core = new FlagdCore(undefined, quiet);
core.setConfigurations(JSON.stringify(definition));
const answers = Object.keys(definition.flags).flatMap((key) =>
  contexts.map((context) => core.resolveStringEvaluation(key, "?", context)),
);
console.log(JSON.stringify(answers));
