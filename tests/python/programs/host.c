/* A program that embeds Python. With the argument `nested`, Python code runs more in a second interpreter. */
#include <Python.h>

#include "ready.h"

NOINLINE static PyObject *host_wait(PyObject *module, PyObject *unused) {
    ready();
    for (;;) pause();
}

NOINLINE static PyObject *host_nest(PyObject *module, PyObject *unused) {
    Py_NewInterpreter();
    PyRun_SimpleString("import host\ndef nested(): host.wait()\nnested()");
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"wait", host_wait, METH_NOARGS}, {"nest", host_nest, METH_NOARGS}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "host", .m_methods = methods};

static PyObject *make_module(void) {
    return PyModuleDef_Init(&definition);
}

NOINLINE void run_script(int nested) {
    PyImport_AppendInittab("host", make_module);
    Py_Initialize();
    PyRun_SimpleString(nested ? "import host\ndef script(): host.nest()\nscript()"
                              : "import host\ndef script(): host.wait()\nscript()");
    NO_TAIL_CALL();
}

int main(int count, char **arguments) {
    run_script(count > 1);
    return 1;
}
