import { createRequire } from "node:module";

// scripts/lint-page installs the linter outside the source.
const require = createRequire(new URL("../../../target/tools/lint-page/", import.meta.url));

export default [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: require("globals").browser },
    rules: { eqeqeq: "error", "prefer-const": "error", "no-shadow": "error" },
  },
];
