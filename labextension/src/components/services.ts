// What every component may use.

import { IEditorLanguageRegistry } from '@jupyterlab/codemirror';
import { IRenderMimeRegistry } from '@jupyterlab/rendermime';
import { createContext, useContext } from 'react';

import { Completions } from '../completions';
import { PanelModel } from '../model';

export interface Services {
  model: PanelModel;
  outputs: IRenderMimeRegistry;
  prose: IRenderMimeRegistry;
  languages: IEditorLanguageRegistry;
  completions: Completions;
}

export const ServicesContext = createContext<Services | null>(null);

export function useServices(): Services {
  return useContext(ServicesContext)!;
}
