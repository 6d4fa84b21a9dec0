/** @import { Template } from "../api/types" */
import { listTemplates } from "../api/service.js";
import { useLive } from "../hooks.js";
import { Ago, Heading } from "../parts/controls.jsx";
import { Badge, Empty, Loaded } from "../parts/status.jsx";
import { link } from "../route.js";

const example = `import { Template } from "e2b";

const template = Template().fromTemplate("base").runCmd("mkdir app");
await Template.build(template, "my-template");`;

/** @param {{ templates: Template[] }} props */
const TemplateTable = ({ templates }) => (
  <table>
    <thead>
      <tr>
        <th>Template</th>
        <th>State</th>
        <th class="optional number">Builds</th>
        <th class="optional number">Sandboxes made</th>
        <th class="optional">Changed</th>
      </tr>
    </thead>
    <tbody>
      {templates.map((template) => (
        <tr key={template.templateID}>
          <td class="main">
            <a href={link("templates", template.templateID)}>{template.aliases[0]}</a>
            <small>
              {template.public ? "public" : "private"} · {template.templateID}
            </small>
          </td>
          <td>
            <Badge state={template.buildStatus} />
          </td>
          <td class="optional number">{template.buildCount}</td>
          <td class="optional number">{template.spawnCount.toLocaleString()}</td>
          <td class="optional muted">
            <Ago time={template.updatedAt} />
          </td>
        </tr>
      ))}
    </tbody>
  </table>
);

const NoTemplates = () => (
  <Empty icon="layers" title="Your team has built no templates">
    <p>Build one with E2B's SDK or CLI, and follow its log here.</p>
    <pre class="snippet">{example}</pre>
  </Empty>
);

export function TemplatesPage() {
  const live = useLive(listTemplates, 3000);
  return (
    <>
      <Heading title="Templates" below="What your team has built for sandboxes to start from" />
      <Loaded live={live}>{(templates) => <div class="card">{templates.length > 0 ? <TemplateTable templates={templates} /> : <NoTemplates />}</div>}</Loaded>
    </>
  );
}
