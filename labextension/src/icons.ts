// The panel's icons, which take their colour from the theme.

import { LabIcon } from '@jupyterlab/ui-components';

function icon(name: string, paths: string): LabIcon {
  const svgstr =
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" width="16">' +
    '<g class="ka-icon" fill="none" stroke="#616161" stroke-width="2" stroke-linecap="round" ' +
    `stroke-linejoin="round"><path d="${paths}"/></g></svg>`;
  return new LabIcon({ name: `kernel-agent:${name}`, svgstr });
}

const BUBBLE = 'M4 3h16a2 2 0 0 1 2 2v11a2 2 0 0 1-2 2h-9l-5 4v-4H4a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2z';

export const agentIcon = icon('agent', `${BUBBLE}M7 7.5l3 3-3 3M13 13.5h4`);
export const explainIcon = icon('explain', `${BUBBLE}M12 7v.01M12 10.5V14`);
export const fixIcon = icon('fix', `${BUBBLE}M8 10.5l3 3 5-6`);
export const historyIcon = icon('history', 'M12 3a9 9 0 1 0 .01 0zM12 7v5l3.5 2');
