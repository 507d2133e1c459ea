import typescript from "typescript-eslint";

export default typescript.config(
  { ignores: ["build", "third_party", "*.js"] },
  typescript.configs.strictTypeChecked,
  {
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      // Names come from the target, so nothing may be parsed as markup.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "html"].map((property) => ({ property })),
      ],
    },
  },
);
