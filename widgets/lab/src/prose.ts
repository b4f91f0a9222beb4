/** The body of a `%%kaji` cell is a prompt, so it wraps and has no colours of Python. It stays a code cell. */

import { EditorState, type Extension } from "@codemirror/state";
import { EditorView } from "@codemirror/view";

const isPrompt = ({ doc }: EditorState) => /^\s*%%kaji(\s|$)/.test(doc.sliceString(0, 200));
const classIfPrompt = (name: string) => (state: EditorState) => ({ class: isPrompt(state) ? name : "" });

export const prose: Extension = [
  EditorView.editorAttributes.compute(["doc"], classIfPrompt("k-prompt-cell")),
  EditorView.contentAttributes.compute(["doc"], classIfPrompt("cm-lineWrapping")),
  EditorView.baseTheme({
    "&.k-prompt-cell .cm-line:not(:first-child)": {
      fontFamily: "var(--jp-content-font-family)",
      fontSize: "var(--jp-content-font-size1)",
    },
    "&.k-prompt-cell .cm-line span": { color: "inherit", fontWeight: "inherit", fontStyle: "inherit" },
    "&.k-prompt-cell .cm-line:first-child": { color: "var(--jp-content-font-color2)" },
  }),
];
