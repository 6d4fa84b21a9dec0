import js from "@eslint/js";

export default [
  js.configs.recommended,
  // The type checker knows Node's globals, and finds undefined names.
  { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } },
  { files: ["**/*.js"], languageOptions: { sourceType: "commonjs" } },
  { files: ["**/dashboard/ui/**/*.{js,jsx}"], languageOptions: { sourceType: "module", parserOptions: { ecmaFeatures: { jsx: true } } } },
];
