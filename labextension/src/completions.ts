// What `/` and `@` offer in the text box.

import { PathExt } from '@jupyterlab/coreutils';
import { Contents } from '@jupyterlab/services';

import { PanelModel } from './model';

export interface Completion {
  text: string;
  detail: string;
}

interface Variable {
  name: string;
  type: string;
  shape: string;
}

const SHOWN = 30;
const FRESH = 3000;

/** The command or mention that ends at the cursor. */
export function wordBefore(text: string, cursor: number): string {
  return /^\/[\w:-]*$|(?<=^|\s)@\S*$/.exec(text.slice(0, cursor))?.[0] ?? '';
}

export class Completions {
  constructor(
    private _model: PanelModel,
    private _contents: Contents.IManager
  ) {}

  /** Lists that arrive one by one, so that a busy kernel does not hold up the files. */
  find(word: string): Promise<Completion[]>[] {
    const typed = word.slice(1).toLowerCase();
    const lists = word.startsWith('/')
      ? [Promise.resolve(this._commands())]
      : [
          this._cached('', () => this._variables()),
          this._files(word.slice(1, word.lastIndexOf('/') + 1))
        ];
    const rank = (each: Completion) => each.text.toLowerCase().indexOf(typed);
    return lists.map(async list =>
      (await list.catch(() => []))
        .filter(each => rank(each) >= 0)
        .sort((a, b) => rank(a) - rank(b) || (typed ? a.text.length - b.text.length : 0))
        .slice(0, SHOWN)
    );
  }

  private _commands(): Completion[] {
    const commands = this._model.offer?.commands ?? [];
    return commands.map(({ name, help }) => ({ text: `/${name}`, detail: help }));
  }

  private async _variables(): Promise<Completion[]> {
    const { host, notebook, chat } = this._model;
    const kernel = (notebook && (await host.notebooks.kernelId(notebook))) ?? '';
    const query = { kernel, chat: chat?.status.id ?? '' };
    const found = await host.server.post<Variable[]>('variables', {}, query);
    return found.reverse().map(v => ({ text: `@${v.name}`, detail: `${v.type} ${v.shape}` }));
  }

  private _files(under: string): Promise<Completion[]> {
    const folder = PathExt.join(this._model.folder, under);
    return this._cached(`/${folder}`, async () => {
      const entries: Contents.IModel[] = (await this._contents.get(folder)).content;
      return entries.map(({ name, type }) => {
        const path = under + name + (type === 'directory' ? '/' : '');
        const detail = type === 'directory' ? 'folder' : 'file';
        return { text: /\s/.test(path) ? `@"${path}"` : `@${path}`, detail };
      });
    });
  }

  private _cached(key: string, fetch: () => Promise<Completion[]>): Promise<Completion[]> {
    if (!this._lists.has(key)) {
      const forget = () => setTimeout(() => this._lists.delete(key), FRESH);
      this._lists.set(key, fetch().finally(forget));
    }
    return this._lists.get(key)!;
  }

  private _lists = new Map<string, Promise<Completion[]>>();
}
